import fs from "node:fs";
import { afterEach, expect, jest, test } from "@jest/globals";
import { Watchdog } from "../../src/sandbox/bubblewrap/watchdog.ts";
import { useProjects, waitUntil } from "../support/project.ts";

const project = useProjects();
afterEach(() => void jest.restoreAllMocks());

test.each([
  ["processes", "processes", 300, "for n in $(seq 320); do sleep 60 & done; wait"],
  ["anonymous memory", "memory", "300MB", `perl -e '$x = "a"; $x x= 400e6; sleep 60'`],
  ["shared memory", "memory", "300MB", "head -c 400000000 /dev/zero > /dev/shm/big"],
  ["disk", "disk", "20MB", "head -c 60000000 /dev/zero > /tmp/big"],
])(
  "a background process that exceeds the limit on %s during a model request ends the task",
  async (_, key, limit, grow) => {
    const script = [{ shell: `(sleep 1; ${grow}) >/dev/null 2>&1 &` }, { fault: "stall" as const }];
    const run = await project().runBatch({ task: { limits: { [key]: limit } }, script });
    expect(run.readResult()).toMatchObject({
      reason: "resource_limit",
      detail: expect.stringContaining(`limits.${key}`),
    });
  },
);

/** Watches the test's own process for six polls, and returns how often /proc was scanned in the last two. */
async function countLateScans(hasHostCounters: boolean) {
  const { root } = project();
  const { existsSync, readdirSync } = fs;
  let [pollCount, scanCount] = [0, 0];
  jest.spyOn(fs, "existsSync").mockImplementation((file) => {
    if (file !== "/proc/vmstat") return existsSync(file);
    pollCount++;
    return hasHostCounters;
  });
  // The host's process list changes, so only this process is listed.
  jest.spyOn(fs, "readdirSync").mockImplementation(((directory: string, options: any) => {
    if (directory !== `/proc/${process.pid}/root/proc`) return readdirSync(directory, options);
    if (pollCount > 4) scanCount++;
    return [`${process.pid}`];
  }) as any);
  const limits = { processes: 1e9, memoryBytes: 1e15, diskBytes: 1e15, diskDirectory: root };
  const stop = new Watchdog().watchSandbox(process.pid, limits, () => {});
  await waitUntil(() => pollCount >= 6).finally(stop);
  return scanCount;
}

test("does not rescan a sandbox that cannot have reached a limit", async () => {
  expect(await countLateScans(true)).toBe(0);
});

test("scans on every poll if the kernel has no allocation counter", async () => {
  expect(await countLateScans(false)).toBeGreaterThanOrEqual(2);
});
