import fs from "node:fs";
import path from "node:path";
import { ignoreError } from "../../lib/errors.ts";
import { prepareOverlays } from "./mounts.ts";
import { OverlayMountError, testOverlayMounts } from "./start.ts";

/**
 * Mounts an overlay on each of `lowerDirectories`, as a sandbox would, using the new scratch directory `directory`.
 * Resolves to the cause and hint if that fails. Any other error is left for the start of the real sandbox to report.
 */
export async function probeOverlays(directory: string, lowerDirectories: string[], searchPath: string) {
  const createDirectory = (name: string) => {
    fs.mkdirSync(path.join(directory, name), { recursive: true });
    return path.join(directory, name);
  };
  try {
    // Even without a host directory, a setup layer in scratch space would be a lower layer.
    const sources = lowerDirectories.length > 0 ? lowerDirectories : [createDirectory("empty")];
    const overlays = sources.map((source, index) => ({ upper: createDirectory(`upper${index}`), lower: [source] }));
    const whiteouts = [path.join(directory, "upper0/whiteout")];
    await testOverlayMounts({ directory, fstab: prepareOverlays(directory, overlays), whiteouts, searchPath });
    return undefined;
  } catch (error) {
    return error instanceof OverlayMountError ? error.message : ignoreError(error);
  }
}
