import { afterEach, expect, jest, test } from "@jest/globals";
import { ResourcePool, type ResourcePoolOptions } from "../../src/lib/resource-pool.ts";

afterEach(() => void jest.useRealTimers());

/** Each resource is its key followed by a serial number. */
function createPool(options: Partial<ResourcePoolOptions<string>> = {}) {
  const disposed: string[] = [];
  const pool = new ResourcePool<string>({ dispose: (resource) => disposed.push(resource), ...options });
  let createdCount = 0;
  return { pool, disposed, acquire: (key: string) => pool.acquire(key, () => `${key}${++createdCount}`) };
}
const release = (disposable: AsyncDisposable) => disposable[Symbol.asyncDispose]();

test("shares one resource among the leases of a key", () => {
  const { acquire } = createPool();
  expect(["a", "b", "a"].map((key) => acquire(key).resource)).toEqual(["a1", "b2", "a1"]);
});

test("disposes a resource only when its last lease is released", async () => {
  const { acquire, disposed } = createPool({ maxIdleCount: 0 });
  const first = acquire("a");
  const second = first.retain();
  await release(first);
  await release(first);
  expect(disposed).toEqual([]);
  await release(second);
  expect(disposed).toEqual(["a1"]);
});

test("refuses to retain a released lease", async () => {
  const lease = createPool().acquire("a");
  await release(lease);
  expect(() => lease.retain()).toThrow("released lease");
});

test("disposes the longest idle resource beyond maxIdleCount", async () => {
  const { acquire, disposed } = createPool({ maxIdleCount: 2 });
  for (const key of ["a", "b", "a", "c"]) await release(acquire(key));
  expect(disposed).toEqual(["b2"]);
});

test("counts idleTimeoutMs from the last release", async () => {
  jest.useFakeTimers();
  const { acquire, disposed } = createPool({ idleTimeoutMs: 100 });
  await release(acquire("a"));
  jest.advanceTimersByTime(99);
  await release(acquire("a"));
  jest.advanceTimersByTime(99);
  expect(disposed).toEqual([]);
  jest.advanceTimersByTime(1);
  expect(disposed).toEqual(["a1"]);
});

test("replaces an idle resource that is not reusable", async () => {
  const { acquire, disposed } = createPool({ isReusable: () => false });
  await release(acquire("a"));
  expect(acquire("a").resource).toBe("a2");
  expect(disposed).toEqual(["a1"]);
});

test("keeps the replacement when an invalidated resource is released", async () => {
  const { pool, acquire, disposed } = createPool();
  const stale = acquire("a");
  stale.invalidate();
  acquire("a");
  expect(disposed).toEqual([]);
  await release(stale);
  expect({ disposed, cached: pool.listResources() }).toEqual({ disposed: ["a1"], cached: ["a2"] });
});

test("a disposed pool disposes each resource as soon as it has no lease", async () => {
  const { pool, acquire, disposed } = createPool();
  await release(acquire("idle"));
  const lease = acquire("leased");
  await release(pool);
  expect(disposed).toEqual(["idle1"]);
  await release(lease);
  await release(acquire("late"));
  expect(disposed).toEqual(["idle1", "leased2", "late3"]);
});

test("propagates a disposal error to the caller that releases the lease", async () => {
  const { acquire } = createPool({ maxIdleCount: 0, dispose: () => Promise.reject(new Error("EBUSY")) });
  await expect(release(acquire("a"))).rejects.toThrow("EBUSY");
});
