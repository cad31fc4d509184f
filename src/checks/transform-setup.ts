import fs from "node:fs";
import path from "node:path";
import { createSectionMatcher, type PatchedFile } from "../patch/parse.ts";
import type { WorkspaceConfig } from "../workspace/config.ts";
import { getCheckPermissions } from "../workspace/permissions.ts";
import type { Workspace } from "../workspace/workspace.ts";
import type { CheckContext } from "./context.ts";
import type { ParsedPatch } from "./run-checks.ts";
import { runSetup, type SetupResult } from "./setup.ts";

/**
 * Runs setup with a transform's patch applied. No model wrote that patch, so setup keeps its secrets and can install a
 * new private package. The patch is then reverted, so that any patch applies on top of the new setup layer.
 */
export async function rerunSetupWithTransform(
  context: CheckContext,
  workspaceConfig: WorkspaceConfig,
  { patch, parts }: ParsedPatch,
): Promise<{ workspace: Workspace; setup: SetupResult | undefined }> {
  fs.mkdirSync(workspaceConfig.directory, { recursive: true });
  const setupLayer = path.join(fs.mkdtempSync(path.join(workspaceConfig.directory, "transformed-")), "setup");
  const workspace = context.workspaces.open(
    { ...workspaceConfig, setupLayer },
    "nothing",
    getCheckPermissions(context.task),
  );
  const setup = await runSetup(context, workspace, { patch, parts });
  const isValidFor: SetupResult["isValidFor"] = (patchedFiles = [], isBeforeAgent = false) => {
    const differingFiles = computeSymmetricDifference(parts, patchedFiles);
    return !!setup?.isValidFor(isBeforeAgent && differingFiles.length === 0 ? undefined : differingFiles);
  };
  return { workspace, setup: setup && { ...setup, isValidFor } };
}

function computeSymmetricDifference(left: readonly PatchedFile[], right: readonly PatchedFile[]): PatchedFile[] {
  const [isInLeft, isInRight] = [createSectionMatcher(left), createSectionMatcher(right)];
  return [...left.filter((part) => !isInRight(part)), ...right.filter((part) => !isInLeft(part))];
}
