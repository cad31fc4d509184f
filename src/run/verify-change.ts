// The stages of a `verify` task, whose patch is an existing change. It calls no model.

import type { CheckContext } from "../checks/context.ts";
import type { SetupPool } from "../checks/setup-pool.ts";
import { Git } from "../git/client.ts";
import type { Secrets } from "../lib/secrets.ts";
import { maskPatch } from "../patch/redact.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { verifyPatch } from "../verify/verify-patch.ts";
import { NO_CHANGES } from "../workspace/diff/changes.ts";
import { openChangeSession } from "./borrowed-output.ts";
import { attributeFailure, findDockerTermination } from "./docker-checks.ts";
import type { ExistingChange } from "./job.ts";
import { createOutcome, createVerdictOutcome, getTerminationCause, type TaskOutcome } from "./outcome.ts";
import { emitWorkspaceReady } from "./setup.ts";

/** `checkout` is at the merge base. Unlike a transform's patch, the change is untrusted, so setup's secrets never reach it. */
export async function verifyChange(
  context: CheckContext,
  checkout: string,
  { range, patch }: ExistingChange,
  { setups, secrets }: { setups: SetupPool; secrets: Secrets },
): Promise<TaskOutcome> {
  const { workspaces, emit } = context;
  emit({ type: "change.resolved", ...range });
  if (patch.length === 0)
    return createOutcome(
      new TaskTermination("nothing_to_verify", `Nothing has changed since the merge base with ${range.base}.`),
    );

  const readBlob = (id: string) => new Git(checkout, context).runBinary(["cat-file", "blob", id]);
  const changes = { ...NO_CHANGES, ...(await maskPatch(patch, secrets, readBlob)) };
  try {
    const workspaceConfig = await workspaces.createConfig(checkout);
    emitWorkspaceReady(emit, workspaceConfig, undefined);
    const { session, ...options } = await openChangeSession(context, setups, workspaceConfig, changes);
    const verdict = await verifyPatch(session, changes, options);
    // Only a check that still fails with the change explains the verdict.
    const baselineRuns = session.getBaseline()?.result?.runs ?? [];
    const runs = baselineRuns.map((run, index) =>
      verdict.runs[index]?.check.status === "passed" ? verdict.runs[index] : run,
    );
    const outcome = createVerdictOutcome({ ...verdict, output: null }, null);
    return await attributeFailure(outcome, () => findDockerTermination(session, runs));
  } catch (error) {
    // The reports show the change even if it has no verdict.
    return { ...createOutcome(getTerminationCause(error, context.signal)), changes };
  }
}
