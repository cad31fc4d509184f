// Before publishing: if a pull request's branch has moved during the run, merges the patch and runs the checks again.
// The outcome is recorded in the task's output, so that the publisher itself never runs the repository's code.

import path from "node:path";
import { Git } from "../git/client.ts";
import { checkOutCommit, cloneWithoutFiles } from "../git/clone.ts";
import { isLockFile } from "../git/generated-files.ts";
import { locateRepository } from "../git/location.ts";
import { fetchRefs } from "../git/remote.ts";
import { diffTrees } from "../git/trees.ts";
import type { GitHubApi, GitHubAuth } from "../github/client.ts";
import type { GitHubTarget } from "../github/target.ts";
import { getErrorMessage, ignoreError } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import { createTemporaryDirectory } from "../lib/temporary-directory.ts";
import { createLazyScratchGit } from "../publish/branch.ts";
import { findExtendedBranch, findMovedBranch, type MovedBranch, mayAddCommit } from "../publish/moved-branch.ts";
import { appendEvent, refreshReports } from "../publish/record.ts";
import { isInStack } from "../publish/stack.ts";
import { getMerge, type TaskOutput } from "../publish/task-output.ts";
import { reverifyPatch } from "../run/reverify.ts";
import { findMaskedCommand } from "../task/masked-commands.ts";
import { isUnconfined } from "../task/task.ts";
import type { Reverification } from "../transcript/events.ts";
import { readTranscript } from "../transcript/read.ts";
import { isManifest } from "../verify/proof/file-roles.ts";
import { copyIgnoredFilesAcrossCommits, hasIgnoredDirectories, readSourceCheckout } from "./copy-uncommitted.ts";
import { watchSignals } from "./signals.ts";

interface TargetedOutput {
  taskOutput: TaskOutput;
  target: GitHubTarget | undefined;
}

interface ReverifyHost {
  api: GitHubApi;
  auth: GitHubAuth;
  secrets: Secrets;
  log(message: string): void;
  /** Set to merge, but to run no check and to write nothing. */
  isDryRun?: boolean | undefined;
}

/** The branch can move again while the checks run. */
const MAX_ROUNDS = 3;

/** Returns `tasks` with each new `result.reverification`. After an error, the publisher finds the branch moved. */
export async function reverifyPushes<Item extends TargetedOutput>(tasks: Item[], host: ReverifyHost): Promise<Item[]> {
  await using cleanup = new AsyncDisposableStack();
  const signal = watchSignals(cleanup);
  const allOutputs = tasks.map(({ taskOutput }) => taskOutput);
  const updated: Item[] = [];
  for (const item of tasks) {
    const { taskOutput, target } = item;
    // A merge of the base and the commits of a stack are valid only on the commit that they were made on.
    const canMerge =
      target && mayAddCommit(taskOutput, target) && !getMerge(taskOutput) && !isInStack({ taskOutput, allOutputs });
    const reverified = canMerge && (await reverifyPush(taskOutput, target, host, signal).catch(ignoreError));
    updated.push(reverified ? { ...item, taskOutput: reverified } : item);
  }
  const changed = updated.filter((item, index) => item.taskOutput !== tasks[index]?.taskOutput && !host.isDryRun);
  for (const outputDirectory of new Set(changed.map(({ taskOutput }) => path.dirname(taskOutput.directory))))
    await refreshReports(outputDirectory).catch(ignoreError);
  signal.throwIfAborted();
  return updated;
}

async function reverifyPush(
  original: TaskOutput,
  target: GitHubTarget,
  host: ReverifyHost,
  signal: AbortSignal,
): Promise<TaskOutput> {
  await using cleanup = new AsyncDisposableStack();
  const { url, checkout } = target.repository;
  const getScratchGit = createLazyScratchGit(host.auth, checkout, cleanup);
  const branch = await findExtendedBranch({ api: host.api, target, getScratchGit, plannedBranches: [] }, original);
  const git = await getScratchGit();
  const log = (message: string) => host.log(original.secrets.mask(`${original.task.id}: ${message}`));
  let taskOutput = original;
  for (let round = 0; branch && round < MAX_ROUNDS && !signal.aborted; round++) {
    const moved = await findMovedBranch(git, target, taskOutput, branch);
    if (!moved) break;
    const nextStep = host.isDryRun ? " The checks would run again, and nothing is pushed if they fail." : "";
    log(`${branch} has moved to ${moved.head.slice(0, 7)}, so the patch is merged with it.${nextStep}`);
    const reverification = await verifyMerge(taskOutput, moved, { ...host, git, url, signal }).catch((error) => ({
      ...createUnchecked(moved.head, null, getErrorMessage(error)),
      passed: false,
    }));
    const recorded = host.isDryRun ? reverification : recordReverification(taskOutput, reverification);
    taskOutput = { ...taskOutput, result: { ...taskOutput.result, reverification: recorded } };
    if (reverification.passed) continue;
    log(`The merged patch is not accepted. ${reverification.detail}`);
    break;
  }
  return taskOutput;
}

const createUnchecked = (head: string, tree: string | null, detail: string): Reverification => ({
  head,
  tree,
  passed: true,
  detail,
  verified: false,
  proof: null,
  checks: [],
});

/** `git` has the objects of `moved`. */
type MergeContext = ReverifyHost & { git: Git; url: string; signal: AbortSignal };

/** Throws if the patch conflicts, or if the checks cannot run. */
async function verifyMerge(taskOutput: TaskOutput, moved: MovedBranch, context: MergeContext): Promise<Reverification> {
  if ("conflict" in moved) throw new Error(moved.conflict);
  const { task, result, directory } = taskOutput;
  const { git, auth, secrets, signal, isDryRun } = context;
  const { head, tree } = moved;
  const patch = await diffTrees(git, head, tree);
  if (patch.length === 0) return createUnchecked(head, tree, "The branch already has this change.");
  if (task.checks.length === 0) return createUnchecked(head, tree, result.detail);
  if (isUnconfined(task)) throw new Error("The checks cannot run again, because the task has no sandbox.");
  if (findMaskedCommand(task, directory))
    throw new Error("The checks cannot run again, because a secret is masked in one of the task's commands.");
  if (isDryRun) return createUnchecked(head, tree, "");

  await using cleanup = new AsyncDisposableStack();
  const checkout = createTemporaryDirectory("reverify", cleanup);
  await checkOutHead(checkout, taskOutput, moved, context);
  const verdict = await reverifyPatch(task, { env: auth.env, secrets, signal, checkout, patch, audit: result.audit });
  return { head, tree, ...verdict };
}

/** Checks out the branch's tip in `directory`, with the git-ignored files of the task's checkout if it is local. */
async function checkOutHead(
  directory: string,
  { task, directory: taskDirectory }: TaskOutput,
  { start, head }: MovedBranch,
  { git, url, auth, signal }: MergeContext,
): Promise<void> {
  const options = { env: { ...auth.env, GITHUB_TOKEN: auth.token }, signal, out: path.dirname(taskDirectory) };
  const location = path.isAbsolute(task.repo) ? locateRepository(task.repo) : undefined;
  const root = location?.root;
  const clone = new Git(directory, options);
  await (root ? cloneWithoutFiles(new Git(root, options), clone) : clone.run(["init"]));
  await clone.run(["config", "remote.origin.url", url]);
  await fetchRefs(clone, url, [head], ["--no-tags"]);
  await checkOutCommit(directory, { sha: head, branch: null }, root, options);
  if (!location || task.ref !== null) return;

  const source = await readSourceCheckout(location, options);
  const pushedFiles = (await git.run(["diff-tree", "-r", "-z", "--name-only", start, head])).split("\0");
  const manifest = pushedFiles.find((file) => isManifest(file) || isLockFile(file));
  if (manifest && hasIgnoredDirectories(source) && task.setup.run.length === 0)
    throw new Error(`The new commits change ${manifest}, and the task has no \`setup\` to update the dependencies.`);
  await copyIgnoredFilesAcrossCommits(source, clone);
}

/** Returns `reverification` as it is stored, with its secrets masked. */
function recordReverification({ directory, secrets }: TaskOutput, reverification: Reverification) {
  const { result } = readTranscript(directory);
  return appendEvent(directory, { type: "patch.reverified", reverification }, { append: result, secrets })
    .reverification;
}
