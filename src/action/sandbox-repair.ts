// Makes the sandbox usable on a GitHub-hosted runner.

import { getErrorMessage } from "../lib/errors.ts";
import { probeSandbox } from "../sandbox/bubblewrap/probe.ts";
import { repairSandbox } from "../sandbox/bubblewrap/repair.ts";
import type { ActionInvocation } from "./invocation.ts";
import { writeLog } from "./log.ts";

/** Only GitHub-hosted runners are repaired, as they are ephemeral. Elsewhere the task reports the error with a hint. */
export async function needsSandboxRepair(invocation: ActionInvocation): Promise<boolean> {
  const { env, inputs } = invocation;
  if (inputs.mode === "publish" || env.RUNNER_ENVIRONMENT !== "github-hosted") return false;
  // Never reject: the promise is awaited much later, and the repair reports the same error.
  return probeSandbox(env, getCheckoutRoot(invocation)).then(Boolean, () => true);
}

const getCheckoutRoot = ({ repository, root }: ActionInvocation) => (repository.checkout ? root : undefined);

export async function runSandboxRepair(invocation: ActionInvocation): Promise<void> {
  try {
    for await (const change of repairSandbox(invocation.env, getCheckoutRoot(invocation))) {
      writeLog("notice", `Sandbox repair: ${change}`);
    }
  } catch (error) {
    writeLog("warning", `Could not repair the sandbox: ${getErrorMessage(error)}`);
  }
}
