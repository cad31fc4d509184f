// Associates pull requests with the runs that published them.

import type { TaskRun } from "./runs.ts";

/** A pull request's state, and when it was reached. */
export interface PullHistory {
  /** As `owner/name`. */
  repository: string;
  number: number;
  state: "open" | "merged" | "closed";
  openedAtMs: number;
  /** Undefined while it is open. */
  closedAtMs: number | undefined;
}

export interface LedgerPull extends PullHistory {
  /** The runs that recorded it or may have published it. */
  runs: TaskRun[];
}

/** GitHub's times are truncated to seconds. */
const TIME_RESOLUTION_MS = 1000;

export const getPullKey = ({ repository, number }: Pick<PullHistory, "repository" | "number">): string =>
  `${repository.toLowerCase()}#${number}`;

/** Lists the pull requests that `runs` recorded. The time of a state is that of its first record. */
export function listRecordedPulls(runs: readonly TaskRun[]): LedgerPull[] {
  const records = runs
    .flatMap((run) => run.pullRecords.map(({ ts, pull_request }) => ({ ...pull_request, timeMs: Date.parse(ts), run })))
    .sort((a, b) => a.timeMs - b.timeMs);
  const pulls = new Map<string, LedgerPull>();
  for (const { repository, number, state: recordedState, timeMs, run } of records) {
    const key = getPullKey({ repository, number });
    const pull = pulls.get(key) ?? {
      repository,
      number,
      state: "open",
      openedAtMs: timeMs,
      closedAtMs: undefined,
      runs: [],
    };
    pulls.set(key, pull);
    pull.runs.push(run);
    const state = recordedState === "draft" ? "open" : recordedState;
    // A merge is final, whatever a machine with a wrong clock recorded.
    if (pull.state === state || pull.state === "merged") continue;
    pull.state = state;
    pull.closedAtMs = state === "open" ? undefined : timeMs;
  }
  return [...pulls.values()];
}

/** Whether `run` may have a pull request that it does not record, as in an artifact, which is uploaded before publishing. */
export const mayHaveUnrecordedPull = ({ pullSettings, pullRecords, hasPatch, completion }: TaskRun): boolean =>
  !!pullSettings &&
  hasPatch &&
  pullRecords.length === 0 &&
  (completion?.status === "passed" || (pullSettings.draft && !!completion));

export const hasStartedBefore = (run: TaskRun, timeMs: number): boolean =>
  run.startedAtMs < timeMs + TIME_RESOLUTION_MS;

/** Returns the run whose patch opened `pull`, or else the first that knows of it. Later runs may use other models. */
export function findOpeningRun({ runs, openedAtMs }: LedgerPull): TaskRun | undefined {
  const sortedRuns = runs.toSorted((a, b) => a.startedAtMs - b.startedAtMs);
  const hasOwnPatch = ({ hasPatch, completion }: TaskRun) => hasPatch && completion?.patch_from !== "earlier_patch";
  return sortedRuns.findLast((run) => hasOwnPatch(run) && hasStartedBefore(run, openedAtMs)) ?? sortedRuns[0];
}
