import { computeSha256 } from "../lib/hash.ts";
import { TaskTermination } from "../transcript/termination.ts";

const NUDGE_STEP_COUNT = 3;
const MAX_STALLED_STEPS = 7;
const NUDGE = `You are repeating calls that give the same output, and nothing has changed between them. Try something \
different, finish, or call give_up. To wait for a background job, sleep in the command. More of the same will end the run.`;

/** A compaction cycle is stalled if this fraction of its calls also occurred in an earlier cycle. */
const MIN_REPEATED_FRACTION = 0.8;
const MAX_STALLED_CYCLES = 3;
const CYCLE_NUDGE = `You filled the context with what you had already read, and changed nothing. Act on what you know, \
and read only the lines that you need. More of the same will end the run.`;

/** Durations and log file names differ between runs of the same command. */
const VOLATILE_OUTPUT = /\b\d+(\.\d+)? ?(ms|s|seconds)\b|output-\d+\.log/g;
/** In a call's JSON, a line may start with `\n`. */
const WAIT_COMMAND = /^shell .*(\b|\\n)(sleep|wait)\b/s;

/**
 * Detects a model that repeats tool calls without changing files. `digestChanges` returns a hash of its changes, and
 * `hasBackgroundJob` returns whether a process from a previous command is still running.
 */
export function createStallDetector(digestChanges: () => Promise<string>, hasBackgroundJob: () => Promise<boolean>) {
  /** Occurrences of each call and output digest since the last compaction. */
  const occurrenceCounts = new Map<string, number>();
  const changesSeen = new Set<string>();
  let stalledSteps = 0;
  const seenBeforeCompaction = new Set<string>();
  let changesAtCompaction: string | undefined;
  let stalledCycles = 0;

  return {
    /** Called for each new prompt, after which repeating an earlier call is legitimate. */
    resetCounts() {
      occurrenceCounts.clear();
      seenBeforeCompaction.clear();
      stalledSteps = stalledCycles = 0;
    },

    /** Detects a cycle between compactions that only repeats earlier calls. Returns or throws like `recordStep`. */
    async recordCompaction(): Promise<string | undefined> {
      const cycleDigests = [...occurrenceCounts.keys()];
      const repeated = cycleDigests.filter((digest) => seenBeforeCompaction.has(digest));
      const changes = await digestChanges();
      const isStalled =
        repeated.length > 0 &&
        repeated.length >= MIN_REPEATED_FRACTION * cycleDigests.length &&
        changes === changesAtCompaction;
      stalledCycles = isStalled ? stalledCycles + 1 : 0;
      changesAtCompaction = changes;
      for (const digest of cycleDigests) seenBeforeCompaction.add(digest);
      occurrenceCounts.clear();
      stalledSteps = 0;
      if (stalledCycles < MAX_STALLED_CYCLES) return isStalled ? CYCLE_NUDGE : undefined;
      const hint = "Split the task, or use a model with a larger context window.";
      throw new TaskTermination(
        "no_progress",
        `After each compaction the agent repeated the same tool calls, and changed no file. ${hint}`,
      );
    },

    /** Records the calls and outputs of a step. Returns a nudge or throws when the stall count reaches a threshold. */
    async recordStep(exchanges: { call: string; output: string }[]): Promise<string | undefined> {
      const digests = new Set(
        exchanges.map(({ call, output }) => computeSha256(call + output.replace(VOLATILE_OUTPUT, ""))),
      );
      const isRepeat = [...digests].every((digest) => (occurrenceCounts.get(digest) ?? 0) >= 2);
      for (const digest of digests) occurrenceCounts.set(digest, (occurrenceCounts.get(digest) ?? 0) + 1);
      // Evaluated only for a repeat, because both callbacks are slow.
      const isWaiting = isRepeat && exchanges.some(({ call }) => WAIT_COMMAND.test(call)) && (await hasBackgroundJob());
      const changes = isRepeat && !isWaiting ? await digestChanges() : undefined;
      stalledSteps = changes && changesSeen.has(changes) ? stalledSteps + 1 : 0;
      if (changes) changesSeen.add(changes);
      if (stalledSteps < MAX_STALLED_STEPS) return stalledSteps === NUDGE_STEP_COUNT ? NUDGE : undefined;
      throw new TaskTermination(
        "no_progress",
        "The agent repeated the same tool calls with the same output, and changed no file. See the transcript's last steps.",
      );
    },
  };
}
