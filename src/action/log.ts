import { error, info, setOutput, summary, warning } from "@actions/core";
import { sanitizeLogText } from "../lib/text.ts";
import type { PublishNote } from "../publish/notes.ts";

const WRITERS = { notice: info, warning, error };
const STATUS_BY_EXIT_CODE = ["passed", "failed", "error", "limit", "error"];

export function writeLog(level: PublishNote["level"], text: string): void {
  WRITERS[level](sanitizeLogText(text));
}

export async function addToSummary(markdown: string, { overwrite = false } = {}): Promise<void> {
  if (markdown && process.env.GITHUB_STEP_SUMMARY) await summary.addRaw(`${markdown}\n\n`).write({ overwrite });
}

export function setExitStatus(exitCode: number, skipped = false): void {
  setOutput("status", skipped ? "skipped" : (STATUS_BY_EXIT_CODE[exitCode] ?? "cancelled"));
  setOutput("exit-code", exitCode);
  process.exitCode = exitCode;
}
