import pLimit from "p-limit";
import type { RunningSandbox } from "../sandbox/launch.ts";
import { ScriptError } from "../sandbox/sandbox.ts";
import type { OverlayIsolation } from "./snapshot/isolation.ts";

/** Starts a workspace's sandbox on demand, restarts it when its overlay is stale, and serializes its jobs. */
export class SandboxSupervisor {
  readonly #launch: () => Promise<RunningSandbox>;
  readonly #overlay: OverlayIsolation | undefined;
  readonly #grantedHosts: string[] = [];
  #sandbox: RunningSandbox | undefined;
  readonly #serialize = pLimit(1);
  #isClosed = false;
  #remountCount = 0;
  /** Set from the end of a job until the next iteration of the event loop. */
  #isBetweenJobs = false;

  constructor(launch: () => Promise<RunningSandbox>, overlay: OverlayIsolation | undefined) {
    this.#launch = launch;
    this.#overlay = overlay;
  }

  /** How often a running sandbox was restarted because its overlay was stale. */
  get remountCount(): number {
    return this.#remountCount;
  }

  /**
   * Runs `job` after the jobs before it, in a running and up-to-date sandbox. With `reusesScan`, a job that directly
   * follows another does not scan the checkout again.
   */
  enqueue<Result>(job: (sandbox: RunningSandbox) => Promise<Result>, { reusesScan = false } = {}): Promise<Result> {
    return this.#serialize(async () => {
      try {
        return await job(await this.#ensureRunning(reusesScan));
      } finally {
        this.#isBetweenJobs = true;
        setImmediate(() => (this.#isBetweenJobs = false));
      }
    });
  }

  /** Allows `host` in the running sandbox and in every later one. */
  allowHost(host: string): void {
    this.#grantedHosts.push(host);
    this.#sandbox?.allowHost(host);
  }

  async kill(): Promise<void> {
    await this.#sandbox?.stop();
    this.#sandbox = undefined;
  }

  /** Kills the sandbox once the queued jobs have ended. */
  async stop(): Promise<void> {
    await this.#serialize(() => {});
    await this.kill();
  }

  /** Kills the sandbox, and rejects all further jobs. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.kill();
    // A sandbox may have been starting.
    await this.stop();
  }

  async #ensureRunning(reusesScan: boolean): Promise<RunningSandbox> {
    if (!this.#sandbox?.isAlive()) return this.#restart();
    if (!reusesScan || !this.#isBetweenJobs) await this.#overlay?.scanCheckout();
    // A sandbox that was killed during the scan must not be restarted.
    if (!this.#sandbox) throw new ScriptError("The sandbox ended.");
    if (!this.#overlay?.isStale()) return this.#sandbox;
    this.#remountCount++;
    return this.#restart();
  }

  async #restart(): Promise<RunningSandbox> {
    await this.kill();
    if (this.#isClosed) throw new ScriptError("The sandbox ended.");
    this.#sandbox = await this.#launch();
    for (const host of this.#grantedHosts) this.#sandbox.allowHost(host);
    return this.#sandbox;
  }
}
