// Checks sandbox and overlay support on this machine, by starting a sandbox in the same way as a task.

import fs from "node:fs";
import path from "node:path";
import { type Env, getHostSearchPath } from "../../lib/env.ts";
import { getErrorCode, getErrorMessage } from "../../lib/errors.ts";
import { removeTree } from "../../lib/remove-tree.ts";
import { ensureScratchRoot } from "../host/scratch-root.ts";
import { createUnwritableScratchError } from "../host/unwritable-scratch.ts";
import { diagnoseSandboxFailure, type SandboxDiagnosis } from "./diagnose.ts";
import { prepareOverlays } from "./mounts.ts";
import { OverlayMountError, startConfinedShell } from "./start.ts";

export interface SandboxProbeFailure extends SandboxDiagnosis {
  /** If only overlays are unavailable, tasks still run, in copies. */
  missingFeature: "sandbox" | "overlay";
}

/** Resolves to undefined if a sandbox starts on an overlay: of `checkout`, or else of an empty directory. */
export async function probeSandbox(env: Env, checkout: string | undefined): Promise<SandboxProbeFailure | undefined> {
  if (process.platform !== "linux") return { missingFeature: "sandbox", ...diagnoseSandboxFailure("") };
  let scratch: string;
  try {
    scratch = ensureScratchRoot(env);
  } catch (error) {
    return createScratchFailure(error);
  }
  const runProbe = async (withOverlay: boolean): Promise<SandboxProbeFailure | undefined> => {
    try {
      await startAndStopSandbox({ env, scratch, checkout, withOverlay });
      return undefined;
    } catch (error) {
      if (/^E(NOSPC|DQUOT|ROFS)$/.test(getErrorCode(error) ?? ""))
        return createScratchFailure(createUnwritableScratchError(scratch, error));
      if (!(error instanceof OverlayMountError))
        return { missingFeature: "sandbox", ...diagnoseSandboxFailure(getErrorMessage(error)) };
      return (await runProbe(false)) ?? { missingFeature: "overlay", ...error.diagnosis };
    }
  };
  return runProbe(true);
}

function createScratchFailure(error: unknown): SandboxProbeFailure {
  return {
    missingFeature: "sandbox",
    kind: "other",
    cause: "There is no scratch space.",
    hint: getErrorMessage(error),
  };
}

interface ProbeOptions {
  env: Env;
  scratch: string;
  checkout: string | undefined;
  withOverlay: boolean;
}

async function startAndStopSandbox({ env, scratch, checkout, withOverlay }: ProbeOptions): Promise<void> {
  await using cleanup = new AsyncDisposableStack();
  const directory = fs.mkdtempSync(path.join(scratch, "probe-"));
  cleanup.defer(async () => void (await removeTree(directory)));
  for (const name of ["io", "upper", "empty"]) fs.mkdirSync(path.join(directory, name));
  const upper = path.join(directory, "upper");
  const lower = checkout ?? path.join(directory, "empty");
  const shell = await startConfinedShell({
    directory,
    fstab: prepareOverlays(directory, withOverlay ? [{ upper, lower: [lower] }] : []),
    whiteouts: withOverlay ? [path.join(upper, "removed")] : [],
    args: ["--ro-bind", "/", "/", "--bind", upper, upper, "--proc", "/proc", "--dev", "/dev"],
    searchPath: getHostSearchPath(env, lower),
    maxProcesses: 16_384,
    withIpc: false,
    withStreams: false,
  });
  await shell.stop();
}
