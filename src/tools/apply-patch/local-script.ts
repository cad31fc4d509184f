import { getErrorMessage } from "../../lib/errors.ts";
import { runProcess } from "../../lib/process.ts";
import { type RunScript, ScriptError } from "../../sandbox/sandbox.ts";

/** For the `apply_patch` command, which is already inside the sandbox. */
export const runLocalScript: RunScript = (script, { args = [], input } = {}) =>
  // Without --norc, bash reads ~/.bashrc when its stdin is a socket, as Node's pipes are.
  runProcess("bash", ["--norc", "-c", script, "bash", ...args], { input, detached: false }).catch((error) => {
    throw new ScriptError(getErrorMessage(error));
  });
