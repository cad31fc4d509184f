// Records which tasks' checks passed with each write to a checkout, so that an overlapping run keeps them passing.
// The records are in the user's cache, which no sandbox can read or write.

import { randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { type Env, getRunnerCacheDirectory } from "../../lib/env.ts";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { listDirectory, writeFileAtomically } from "../../lib/fs.ts";
import { computeSha256 } from "../../lib/hash.ts";
import type { Config } from "../../task/config/config.ts";
import { restoreTask } from "../../task/restore.ts";
import type { Task } from "../../task/task.ts";

const RETENTION_MS = 30 * 24 * 3_600_000;

export interface WriteScope {
  /** The checkout. */
  root: string;
  /** The output directory of the run. */
  out: string;
  env: Env;
}

const getRecordDirectory = (env: Env) => path.join(getRunnerCacheDirectory(env), "applied-checks");

/** A record's name is `<time of the write>-<hash of root>-<hash of out>-<uuid>.json`. */
function listRecords(env: Env) {
  return listDirectory(getRecordDirectory(env)).map(({ name }) => {
    const [timeMs, rootHash, outHash] = name.split("-");
    return { file: path.join(getRecordDirectory(env), name), timeMs: Number(timeMs), rootHash, outHash };
  });
}

/** Call it under the checkout's lock, before the write. `tasks` must be masked. */
export function recordAppliedChecks({ root, out, env }: WriteScope, tasks: Task[]): void {
  if (tasks.length === 0) return;
  for (const { file, timeMs } of listRecords(env))
    if (Date.now() - timeMs > RETENTION_MS) fs.rmSync(file, { force: true });
  fs.mkdirSync(getRecordDirectory(env), { recursive: true, mode: 0o700 });
  const name = `${Date.now()}-${computeSha256(root, 16)}-${computeSha256(out, 16)}-${randomUUID()}.json`;
  writeFileAtomically(path.join(getRecordDirectory(env), name), JSON.stringify(tasks));
}

/** Returns the tasks that runs with another `out` applied to `root` since `sinceMs`, within the policy of `config`. */
export function readOverlappingTasks({ root, out, env }: WriteScope, sinceMs: number, config: Config): Task[] {
  const [currentRootHash, currentOutHash] = [computeSha256(root, 16), computeSha256(out, 16)];
  return listRecords(env)
    .filter(
      ({ timeMs, rootHash, outHash }) =>
        timeMs >= sinceMs && rootHash === currentRootHash && outHash !== currentOutHash,
    )
    .flatMap(({ file }): unknown[] => runIgnoringErrors(() => JSON.parse(fs.readFileSync(file, "utf8"))) ?? [])
    .flatMap((saved) => runIgnoringErrors(() => restoreTask(saved, config)) ?? []);
}
