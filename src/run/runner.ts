import { CheckoutChecks, type CheckoutChecksOptions } from "../checks/checkout-checks.ts";
import { SetupPool } from "../checks/setup-pool.ts";
import type { CpuQueue } from "../lib/cpu-queue.ts";
import { maskInDebugLog } from "../lib/debug.ts";
import { collectHostSecrets, type Secrets } from "../lib/secrets.ts";
import { getTaskSecrets } from "../task/secrets.ts";
import type { Task } from "../task/task.ts";
import type { TaskResult } from "../transcript/events.ts";
import { SharedScratch } from "../workspace/scratch/shared-scratch.ts";
import type { TaskJob } from "./job.ts";
import { runTask, type TaskResources } from "./run-task.ts";

export interface RunnerOptions extends Pick<TaskResources, "config" | "provider" | "env"> {
  /** Values to mask, in addition to the provider's keys and the secrets in `env`. */
  secrets: readonly string[];
  /** Set if the runner is still used after a batch has released the lock on its output directory. */
  outlivesBatches?: boolean;
  /** For runners that share the machine. By default a runner has its own queue. */
  cpuQueue?: CpuQueue;
}

/** Runs tasks on this machine, and holds the scratch space and setups that they share. */
export interface Runner {
  /** Never rejects: every termination becomes a result, and the task's output files are written. */
  run(job: TaskJob): Promise<TaskResult>;
  /** Returns the `start.tree` that a task would have if it started from `checkout`. It may use a recent snapshot. */
  getFingerprint(checkout: string, out: string): Promise<string>;
  /** Like `getFingerprint`, but always takes a new snapshot. */
  computeFreshFingerprint(checkout: string, out: string): Promise<string>;
  /** Prepares to run tasks' checks on a checkout's current files, with no agent. */
  openChecks(options: CheckoutChecksOptions): Promise<CheckoutChecks>;
  /** Whether a later run needs `checkout` to recover unsaved work. */
  isCheckoutRequired(checkout: string): boolean;
  /** Returns the secrets that are masked in the task's output. */
  getSecrets(task: Task): Secrets;
  close(): Promise<void>;
}

export function createRunner({ config, provider, env, secrets, outlivesBatches, cpuQueue }: RunnerOptions): Runner {
  const commonSecrets = collectHostSecrets(env, [...secrets, ...provider.secrets]);
  const getSecrets = (task: Task) => getTaskSecrets(task, env, commonSecrets);
  // This code is bundled into dist/, beside the `apply_patch` program that the sandbox runs.
  const scratch = new SharedScratch({ env, bundleDir: import.meta.dirname, getSecrets, outlivesBatches, cpuQueue });
  const setups = new SetupPool(scratch);
  return {
    run(job) {
      const allSecrets = getSecrets(job.task);
      maskInDebugLog(allSecrets.values);
      return runTask(job, { config, provider, env, secrets: allSecrets, scratch, setups });
    },
    getFingerprint: (checkout, out) => scratch.computeFingerprint(checkout, out),
    computeFreshFingerprint(checkout, out) {
      scratch.invalidateSnapshots();
      return scratch.computeFingerprint(checkout, out);
    },
    async openChecks(options) {
      return new CheckoutChecks({ scratch, setups, env, getSecrets }, options);
    },
    isCheckoutRequired: (checkout) => scratch.needsCheckout(checkout),
    getSecrets,
    close() {
      setups.close();
      return scratch.close();
    },
  };
}
