// A `verify` task borrows the checkout's git-ignored dependencies and build output. They were made for one tree, so
// they may be the only reason that a check passes or fails on the other.

import fs from "node:fs";
import path from "node:path";
import { isPassingRun } from "../checks/confirmed-runs.ts";
import type { CheckContext } from "../checks/context.ts";
import { PatchChecks } from "../checks/patch-checks.ts";
import type { ParsedPatch } from "../checks/run-checks.ts";
import { CheckSession } from "../checks/session.ts";
import type { SetupPool } from "../checks/setup-pool.ts";
import { tryLstat } from "../lib/fs.ts";
import { fromGitPath, type GitPath, toHostPath } from "../lib/git-paths.ts";
import { excludeReadablePaths } from "../sandbox/host/ignored-files.ts";
import { toTermination } from "../transcript/termination.ts";
import type { SharedDependencies } from "../verify/proof/prove.ts";
import { changesDependencies } from "../verify/proof/usage/unknown-changes.ts";
import type { WorkspaceConfig } from "../workspace/config.ts";
import { isVirtualenv, listPrebuiltPaths } from "../workspace/prebuilt-output.ts";

/** Installed packages depend on the manifests, not on the source. */
const DEPENDENCY_DIRECTORY = /(^|\/)(node_modules|vendor|Pods|deps)$/;

interface SelectedSession {
  session: CheckSession;
  isBaselineInconclusive?: true;
  sharedDependencies?: SharedDependencies;
}

/**
 * If `changes` edits the dependencies, prefers a session without the git-ignored files, in which each tree installs
 * its own. If the checks do not pass there, both trees share the checkout's, and `sharedDependencies` is set.
 */
export async function openChangeSession(
  context: CheckContext,
  setups: SetupPool,
  workspaceConfig: WorkspaceConfig,
  changes: ParsedPatch,
): Promise<SelectedSession> {
  const { task, env, emit } = context;
  const { root, ignored } = workspaceConfig.checkout;
  function readOriginal(file: GitPath): string | undefined {
    const hostPath = toHostPath(root, file);
    return tryLstat(hostPath)?.isFile() ? fs.readFileSync(hostPath, "latin1") : undefined;
  }
  const hasWrongDependencies =
    ignored.some((entry) => !tryLstat(toHostPath(root, entry))?.isFile()) &&
    changes.parts.some((part) => changesDependencies(part, readOriginal));
  const resolveInRoot = (file: string) => path.resolve(root, file);
  const cleanSession =
    hasWrongDependencies &&
    (await openPassingSession(
      context,
      setups,
      workspaceConfig,
      excludeReadablePaths(ignored.map(fromGitPath).map(resolveInRoot), task.sandbox.read.map(resolveInRoot)),
      changes,
    ));
  const session = cleanSession || (await CheckSession.open(context, setups, workspaceConfig));
  if (session.getBaseline()) emit({ type: "stage.started", stage: "baseline" });
  if (cleanSession) {
    const hasPackages = ignored.some((entry) => DEPENDENCY_DIRECTORY.test(entry) || isVirtualenv(root, entry));
    // With no setup, the base lacks any package that the change no longer needs.
    return { session, ...(hasPackages && !session.setup && { sharedDependencies: "patch" }) };
  }
  // A workflow installs after it has checked out the change. A user's copy may be older than the branch.
  const sharedDependencies = env.GITHUB_ACTIONS === "true" ? "patch" : "unknown";
  return { ...(await selectSession(session, setups, changes)), ...(hasWrongDependencies && { sharedDependencies }) };
}

/**
 * If the baseline of `session` fails, opens a session without the build output, and selects it if the checks pass there
 * with `changes`. If they do not, `isBaselineInconclusive` is set.
 */
export async function selectSession(
  session: CheckSession,
  setups: SetupPool,
  changes: ParsedPatch,
): Promise<SelectedSession> {
  const { context, workspaceConfig } = session;
  const buildOutput = listPrebuiltPaths(workspaceConfig.checkout)
    .filter((file) => !DEPENDENCY_DIRECTORY.test(file))
    .map((file) => path.resolve(workspaceConfig.checkout.root, fromGitPath(file)));
  if (buildOutput.length === 0) return { session };
  const baseline = await session.getBaseline()?.waitForResult(context.signal);
  if (!baseline || baseline.runs.every(isPassingRun)) return { session };

  const cleanSession = await openPassingSession(context, setups, workspaceConfig, buildOutput, changes);
  return cleanSession ? { session: cleanSession } : { session, isBaselineInconclusive: true };
}

/** Opens a session without `excludedPaths`. Resolves to undefined unless setup and the checks pass with `changes`. */
async function openPassingSession(
  context: CheckContext,
  setups: SetupPool,
  workspaceConfig: WorkspaceConfig,
  excludedPaths: string[],
  changes: ParsedPatch,
): Promise<CheckSession | undefined> {
  const removedPaths = [...workspaceConfig.removedPaths, ...excludedPaths];
  const session = await CheckSession.open(context, setups, { ...workspaceConfig, removedPaths }).catch((error) => {
    if (toTermination(error).reason !== "setup_failed") throw error;
  });
  // The verdict reuses this round.
  const round = session && (await new PatchChecks(session).runRound(changes));
  return session && round?.runs.every(isPassingRun) ? session : undefined;
}
