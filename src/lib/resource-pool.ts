import { ignoreError } from "./errors.ts";

/** The right to use a pooled resource. Disposing the lease releases it; doing so again has no effect. */
export interface Lease<Resource> extends AsyncDisposable {
  readonly resource: Resource;
  /** Takes another lease on the same resource, even if it has been invalidated. */
  retain(): Lease<Resource>;
  /** Prevents reuse: the next `acquire` of its key creates a new resource. */
  invalidate(): void;
}

export interface ResourcePoolOptions<Resource> {
  /** Called once per resource, when it has no lease and will not be reused. */
  dispose(resource: Resource): unknown;
  /** Checked by `acquire` before it reuses a resource. */
  isReusable?(resource: Resource): boolean;
  /** How many resources without a lease are kept. The longest idle is disposed first. Unlimited by default. */
  maxIdleCount?: number;
  /** How long a resource without a lease is kept. Unlimited by default. */
  idleTimeoutMs?: number;
}

interface Entry<Resource> {
  key: string;
  resource: Resource;
  leaseCount: number;
  idleTimer?: NodeJS.Timeout;
}

/** A reference-counted cache: users of the same key share one resource, which is never disposed while it is leased. */
export class ResourcePool<Resource> implements AsyncDisposable {
  readonly #options: ResourcePoolOptions<Resource>;
  readonly #reusable = new Map<string, Entry<Resource>>();
  /** Longest idle first. */
  readonly #idle = new Set<Entry<Resource>>();
  #isDisposed = false;

  constructor(options: ResourcePoolOptions<Resource>) {
    this.#options = options;
  }

  /** Leases the resource for `key`, calling `create` if there is no reusable one. */
  acquire(key: string, create: () => Resource): Lease<Resource> {
    const cached = this.#reusable.get(key);
    if (cached && (this.#options.isReusable?.(cached.resource) ?? true)) return this.#createLease(cached);
    if (cached) this.#evict(cached).catch(ignoreError);
    const entry = { key, resource: create(), leaseCount: 0 };
    if (!this.#isDisposed) this.#reusable.set(key, entry);
    return this.#createLease(entry);
  }

  /** Lists the resources that have not been invalidated, whether leased or idle. */
  listResources(): Resource[] {
    return Array.from(this.#reusable.values(), ({ resource }) => resource);
  }

  /** Invalidates every resource. Idle ones are disposed now, and the rest when their last lease is released. */
  async clear(): Promise<void> {
    await Promise.all([...this.#reusable.values()].map((entry) => this.#evict(entry)));
  }

  /** Clears the pool, and stops caching. */
  [Symbol.asyncDispose](): Promise<void> {
    this.#isDisposed = true;
    return this.clear();
  }

  #createLease(entry: Entry<Resource>): Lease<Resource> {
    entry.leaseCount++;
    this.#removeFromIdle(entry);
    let isReleased = false;
    return {
      resource: entry.resource,
      retain: () => {
        if (isReleased) throw new Error(`Cannot retain the released lease for key ${JSON.stringify(entry.key)}.`);
        return this.#createLease(entry);
      },
      invalidate: () => void this.#evict(entry).catch(ignoreError),
      [Symbol.asyncDispose]: async () => {
        if (isReleased) return;
        isReleased = true;
        if (--entry.leaseCount === 0) await this.#addToIdle(entry);
      },
    };
  }

  async #addToIdle(entry: Entry<Resource>): Promise<void> {
    const { maxIdleCount = Infinity, idleTimeoutMs } = this.#options;
    this.#idle.add(entry);
    if (this.#reusable.get(entry.key) !== entry) return this.#evict(entry);
    if (idleTimeoutMs !== undefined) {
      entry.idleTimer = setTimeout(() => this.#evict(entry).catch(ignoreError), idleTimeoutMs).unref();
    }
    const [longestIdle = entry] = this.#idle;
    if (this.#idle.size > maxIdleCount) await this.#evict(longestIdle);
  }

  /** Returns whether the entry was idle. */
  #removeFromIdle(entry: Entry<Resource>): boolean {
    clearTimeout(entry.idleTimer);
    return this.#idle.delete(entry);
  }

  async #evict(entry: Entry<Resource>): Promise<void> {
    if (this.#reusable.get(entry.key) === entry) this.#reusable.delete(entry.key);
    if (this.#removeFromIdle(entry)) await this.#options.dispose(entry.resource);
  }
}
