// The agent's workspace as its tools use it. A build or test command reuses the baseline's build output, and waits
// for a CPU slot.

import type { CheckSession } from "../checks/session.ts";
import { runWithTimeout } from "../lib/abort.ts";
import { runWithCpuSlot } from "../lib/cpu-queue.ts";
import { ignoreError } from "../lib/errors.ts";
import { joinNul } from "../lib/git-paths.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import { findChangedPaths } from "../workspace/diff/changed-paths.ts";
import { findEntry } from "../workspace/snapshot/listing.ts";
import type { Workspace } from "../workspace/workspace.ts";

const BUILD_TOOLS =
  "make|ninja|cmake|ctest|cargo|go (build|test|vet|run)|mvnw?|gradlew?|(python3? -m |uv run )?pytest|tox|" +
  "(npx )?(jest|vitest|tsc)|(npm|pnpm|yarn) (run|test|ci|install|exec)";
const BUILD_COMMAND = new RegExp(String.raw`(^|[;&|(]) *(\w+=\S* |timeout \S+ |\./){0,9}(${BUILD_TOOLS})(\s|$)`, "m");

/** The baseline may hang, so a command waits for it for at most this fraction of its own timeout. */
const BASELINE_WAIT_FRACTION = 1 / 5;

const LIST_PROCESS_NAMES_SCRIPT =
  'for name in /proc/[0-9]*/comm; do read -r program <"$name" && echo "$program"; done; true';

export function createAgentSandbox(session: CheckSession, workspace: Workspace): Sandbox {
  const { context } = session;
  const baseline = session.getBaseline();
  let hasWaited = false;
  return {
    root: workspace.root,
    runScript: workspace.runScript,
    saveOutput: workspace.saveOutput,
    async run(command, options) {
      const isBuild = BUILD_COMMAND.test(command) || context.task.checks.some((check) => command.startsWith(check));
      if (!isBuild) return workspace.runIsolated(command, options);
      if (baseline && !hasWaited) {
        hasWaited = true;
        const timeout = { timeoutMs: BASELINE_WAIT_FRACTION * options.timeoutMs, signal: options.signal };
        const baselineResult = await runWithTimeout(timeout, baseline.waitForFirstRound).catch(ignoreError);
        options.signal.throwIfAborted();
        if (baselineResult?.buildOutput) await addBuildOutput(workspace, baselineResult.buildOutput.agentLayers);
      }
      return runWithCpuSlot(context, () => workspace.runIsolated(command, options));
    },
  };
}

export const hasBackgroundProcess = async (workspace: Workspace): Promise<boolean> =>
  /^(?!bash$)./m.test(`${await workspace.runScript(LIST_PROCESS_NAMES_SCRIPT)}`);

/** Adding layers restarts the sandbox, so it is skipped while a background process runs. */
async function addBuildOutput(workspace: Workspace, layers: string[]): Promise<void> {
  if (layers.length === 0 || workspace.warmLayers.length > 0) return;
  if (await hasBackgroundProcess(workspace)) return;
  await workspace.addWarmLayers(layers);
  // The agent's edits may be older than the build output of the original files, so update their mtimes.
  const edited = (await findChangedPaths(workspace)).present.filter((file) =>
    findEntry(workspace.config.checkout.files, file),
  );
  if (edited.length > 0) await workspace.runScript("xargs -0 touch -ch -- || true", { input: joinNul(edited) });
}
