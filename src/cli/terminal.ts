import fs from "node:fs";
import type { HostOptions } from "../batch/options.ts";
import { sanitizeLogText, stripControlCharacters } from "../lib/text.ts";
import { createProgressOptions } from "../report/terminal/progress.ts";
import type { Config } from "../task/config/config.ts";

/** In a GitHub job, stdout is parsed for workflow commands unless it is redirected to a file. */
const isJobLog = () => Boolean(process.env.GITHUB_ACTIONS) && !fs.fstatSync(1).isFile();

/** Escapes `#` in JSON lines written to a job log. The parsed values are unchanged. */
export const escapeJsonOutput = (lines: string): string => (isJobLog() ? lines.replaceAll("#", "\\u0023") : lines);

/** Formats the agent's message for stdout: verbatim for a script, sanitized for a terminal or a job log. */
export function formatMessageOutput(message: string, output: unknown): string {
  if (isJobLog()) return output == null ? sanitizeLogText(message) : escapeJsonOutput(JSON.stringify(output));
  return process.stdout.isTTY ? stripControlCharacters(message) : message;
}

export function printBaseVersion(name: string): void {
  process.stderr.write(sanitizeLogText(`The change edits ${name}, so it is verified with the merge base's version.\n`));
}

/** Builds `HostOptions` from this process. `json` streams events to stdout; `includeTaskId` adds `task_id` to them. */
export function createHostOptions(
  config: Config,
  { json = false, includeTaskId = false, verbose = false },
): HostOptions {
  const addTaskId = (id: string, line: string) => `${line.slice(0, -1)},"task_id":${JSON.stringify(id)}}`;
  return {
    config,
    // Copied, because each read of `process.env` is a native call.
    env: { ...process.env },
    apiKey: process.env[config.provider.apiKeyEnv],
    progress: createProgressOptions(process.stderr, process.env, verbose),
    onLine: json
      ? (id, line) => process.stdout.write(escapeJsonOutput(`${includeTaskId ? addTaskId(id, line) : line}\n`))
      : undefined,
  };
}
