// Chooses between overlays and copies, before any workspace exists.

import { isWithin } from "../lib/paths.ts";
import { findOverlayIncompatibility } from "../sandbox/host/overlay-support.ts";
import { isUnconfined } from "../task/task.ts";
import type { MountStrategy, WorkspaceConfigOptions } from "./config.ts";
import { listOverlaidCaches } from "./layers.ts";

/** Resolves to an error message with a hint if overlays cannot be mounted on `lowerDirectories`. */
export type ProbeOverlays = (lowerDirectories: string[]) => Promise<string | undefined>;

export async function chooseMountStrategy(
  { task, checkout, host }: Pick<WorkspaceConfigOptions, "task" | "checkout" | "host">,
  probeOverlays: ProbeOverlays,
): Promise<MountStrategy> {
  if (isUnconfined(task)) return { kind: "copy", overlays: false, copyReason: undefined };
  const { root, commonDir, store } = checkout;
  const isCopyRequested = task.sandbox.workspace === "copy";
  const checkoutError = isCopyRequested ? undefined : (findOverlayIncompatibility(checkout) ?? checkout.ownershipError);
  const copiesCheckout = isCopyRequested || checkoutError !== undefined;
  const isOutsideRoot = (directory: string) => directory !== store && !isWithin(directory, root);
  const mountError = await probeOverlays([
    ...(copiesCheckout ? [] : [root, ...[commonDir].filter(isOutsideRoot)]),
    ...listOverlaidCaches({ host, task }).filter(isOutsideRoot),
  ]);
  return {
    kind: copiesCheckout || mountError ? "copy" : "overlay",
    overlays: !mountError,
    copyReason: isCopyRequested ? undefined : (mountError ?? checkoutError),
  };
}
