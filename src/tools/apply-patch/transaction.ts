// Changes files with bash commands that can each be rolled back. They need only bash 3.2 and POSIX tools.
import { isUtf8 } from "node:buffer";
import path from "node:path";
import { quoteShellWord as quote } from "../../lib/shell.ts";
import { type RunScript, ScriptError } from "../../sandbox/sandbox.ts";
import { MAX_BATCH_BYTES, splitIntoBatches } from "./batches.ts";
import { PatchError } from "./parse.ts";

interface Move {
  from: string;
  to: string;
}

/** Every path is absolute. The changes are made in this order. */
export interface FileOperations {
  removals: string[];
  /** Parents first. */
  directories: string[];
  moves: Move[];
  /** `before` is null for a new file. */
  writes: { path: string; before: Buffer | null; after: Buffer }[];
}

interface ScriptStep {
  command: string;
  input?: Buffer;
  /** Run if a later step fails. */
  undo?: ScriptStep[];
}

const FAILED_AT = /\nfailed at (\d+)\n$/;

/** Makes all of the changes, or none. */
export async function applyChanges(runScript: RunScript, changes: FileOperations): Promise<void> {
  const steps = planSteps(changes);
  const failure = await runSteps(runScript, steps, "exit");
  if (!failure) return;
  const stepsDone = steps.slice(0, failure.index);
  const undoSteps = stepsDone.reverse().flatMap((step) => step.undo ?? []);
  const undoFailure = await runSteps(runScript, undoSteps, "true");
  if (undoFailure) throw new PartialApplyError(`${failure.message}. The rollback also failed (${undoFailure.message})`);
  const hint = failure.message.includes("Read-only file system")
    ? " The sandbox forbids writing there, by a command too: keep to the writable directories, or say what you would change."
    : "";
  throw new PatchError(`Cannot write: ${failure.message}.${hint}`);
}

/** A patch was partially applied and could not be rolled back. */
export class PartialApplyError extends Error {}

/** Resolves to the failed step, if any. `onFailure` is the shell command to run after a step fails. */
async function runSteps(runScript: RunScript, steps: ScriptStep[], onFailure: "exit" | "true") {
  const lines = steps.map(({ command, input }, index) => ({ line: `${command} || failed ${index}`, input }));
  // With noclobber, `>` creates a new file or fails. A step with input gets its own batch.
  const preamble = `exec 2>&1; set -C; failed() { printf '\\nfailed at %s\\n' "$1"; ${onFailure}; }`;
  let failure: { index: number; message: string } | undefined;
  for (const batch of splitIntoBatches(lines, ({ line, input }) =>
    input ? MAX_BATCH_BYTES : Buffer.byteLength(line) + 1,
  )) {
    const text = [preamble, ...batch.map(({ line }) => line)].join("\n");
    const output = await runScript(text, { input: batch[0]?.input }).then(String, (error) => {
      // The script was killed at an unknown step.
      throw error instanceof ScriptError ? new PartialApplyError(error.message) : error;
    });
    const index = FAILED_AT.exec(output)?.[1];
    if (index === undefined) continue;
    failure = { index: Number(index), message: output.replace(/^.*?line \d+: /, "").split("\n", 1)[0] ?? "" };
    if (onFailure === "exit") break;
  }
  return failure;
}

function planSteps({ removals, directories, moves, writes }: FileOperations): ScriptStep[] {
  // A removed file is first moved to a sibling directory, so that it can be restored if a later step fails.
  const trashName = `.patch-${Math.random().toString(36).slice(2)}`;
  const trashMoves = removals.map((from) => ({
    from,
    to: path.join(path.dirname(from), trashName, path.basename(from)),
  }));
  const trashDirectories = [...new Set(trashMoves.map(({ to }) => path.dirname(to)))];
  return [
    ...createMkdirSteps(trashDirectories),
    ...createMoveSteps(trashMoves),
    ...createMkdirSteps(directories),
    ...createMoveSteps(moves),
    ...writes.flatMap(createWriteSteps),
    ...createBatchedSteps(trashDirectories, (words) => `rm -rf ${words}`),
  ];
}

/** Passes many paths to each process. */
const createBatchedSteps = (paths: string[], formatCommand: (words: string) => string): ScriptStep[] =>
  splitIntoBatches(paths.map(quote), (word) => Buffer.byteLength(word), MAX_BATCH_BYTES / 2).map((words) => ({
    command: formatCommand(words.join(" ")),
  }));

// A command with many paths can partially succeed, so its `undo` is attached to the preceding step.

const createMkdirSteps = (directories: string[]): ScriptStep[] => [
  {
    command: "true",
    undo: createBatchedSteps(directories.toReversed(), (words) => `rmdir ${words} 2>/dev/null || true`),
  },
  ...createBatchedSteps(directories, (words) => `mkdir -p ${words}`),
];

/** Files that keep their base names are moved with one `mv` per target directory. */
function createMoveSteps(moves: Move[]): ScriptStep[] {
  const byTarget = new Map<string, Move[]>();
  for (const move of moves) {
    const target = path.basename(move.from) === path.basename(move.to) ? `${path.dirname(move.to)}/` : move.to;
    const group = byTarget.get(target) ?? [];
    group.push(move);
    byTarget.set(target, group);
  }
  return [...byTarget].flatMap(([target, group]) => {
    const sources = group.map(({ from }) => from);
    return [
      ...group.map(createTargetCheckStep),
      ...createBatchedSteps(sources, (words) => `mv ${words} ${quote(target)}`),
    ];
  });
}

/** A previous step may have created the target through a symlinked directory. */
function createTargetCheckStep({ from, to }: Move): ScriptStep {
  const [source, target] = [quote(from), quote(to)];
  const isFree = `[ ! -e ${target} ] && [ ! -L ${target} ]`;
  return {
    command: `${isFree} || ! echo ${target}: File exists`,
    undo: [{ command: `${isFree} || mv ${target} ${source}` }],
  };
}

/** Writing in place keeps the file's mode, owner and links. */
function createWriteSteps({ path: filePath, before, after }: FileOperations["writes"][number]): ScriptStep[] {
  const quotedPath = quote(filePath);
  const truncateStep = { command: `true >| ${quotedPath}` };
  const openStep = before
    ? { ...truncateStep, undo: [truncateStep, createAppendStep(quotedPath, before)] }
    : { command: `true > ${quotedPath}`, undo: [{ command: `rm -f ${quotedPath}` }] };
  return [openStep, createAppendStep(quotedPath, after)];
}

/** Small text is written with a builtin, which saves one process per file. */
function createAppendStep(quotedPath: string, bytes: Buffer): ScriptStep {
  const isSmallText = bytes.length < MAX_BATCH_BYTES && isUtf8(bytes) && !bytes.includes(0);
  const text = isSmallText ? quote(bytes.toString()) : undefined;
  if (text && Buffer.byteLength(text) < MAX_BATCH_BYTES) return { command: `printf %s ${text} >> ${quotedPath}` };
  return { command: `cat >> ${quotedPath}`, input: bytes };
}
