import { setOutput } from "@actions/core";
import { runAction } from "../action/action.ts";
import { readInputs } from "../action/inputs.ts";
import { createInvocation } from "../action/invocation.ts";
import { addToSummary, setExitStatus, writeLog } from "../action/log.ts";
import { maskInDebugLog, startDebugLog } from "../lib/debug.ts";
import { InvalidInputError } from "../lib/errors.ts";
import type { Secrets } from "../lib/secrets.ts";
import { renderCodeBlock } from "../report/markdown/escape.ts";
import { toTermination } from "../transcript/termination.ts";

async function main(): Promise<void> {
  startDebugLog(process.env, process.stderr);
  let secrets: Secrets | undefined;
  const crash = new Promise((_resolve, reject) =>
    // While tasks run, a second listener terminates them and saves their work.
    process.on("uncaughtException", (error) => process.listenerCount("uncaughtException") === 1 && reject(error)),
  );
  try {
    setOutput("changed", false);
    const invocation = await createInvocation(readInputs());
    secrets = invocation.secrets;
    maskInDebugLog(secrets.values);
    await Promise.race([runAction(invocation), crash]);
  } catch (error) {
    const { message, exitCode } = error instanceof InvalidInputError ? error : toTermination(error);
    const text = secrets?.mask(message) ?? message;
    writeLog("error", text);
    setExitStatus(exitCode);
    await addToSummary(`### ❌ runner stopped\n\n${renderCodeBlock(text.slice(0, 20_000))}`);
  }
  // Flush and exit, so that keep-alive connections and a cancelled task's pending work do not delay the job.
  await Promise.all(
    [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write("", resolve))),
  );
  process.exit();
}

void main();
