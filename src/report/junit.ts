import { getFirstLine, stripControlCharacters } from "../lib/text.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import type { TaskResult, TaskStatus } from "../transcript/events.ts";
import { getCheckLabel, listCaveats } from "./format.ts";
import type { BatchSummary } from "./summary-schema.ts";
import { listUndetectedFindings } from "./undetected.ts";

const MAX_TEXT_LENGTH = 8000;

const STATUS_ELEMENTS: Record<TaskStatus, "failure" | "error" | "skipped" | null> = {
  passed: null,
  skipped: "skipped",
  not_run: "skipped",
  running: "error",
  failed: "failure",
  limit: "failure",
  error: "error",
  cancelled: "error",
};

/** XML 1.0 cannot contain control characters, U+FFFE or U+FFFF, even escaped. */
const escapeXml = (text: string) =>
  stripControlCharacters(truncateMiddleForDisplay(text, MAX_TEXT_LENGTH))
    .replace(/[\ufffe\uffff]/g, "")
    .replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

const formatTimeAttribute = (ms: number | null) => (ms === null ? "" : ` time="${ms / 1000}"`);

/** One test case for each task. */
export function* renderJunitChunks({ tasks, totals }: BatchSummary): Generator<string> {
  const countElements = (element: string) => tasks.filter((task) => STATUS_ELEMENTS[task.status] === element).length;
  const counts = `tests="${tasks.length}" failures="${countElements("failure")}" errors="${countElements("error")}"`;
  const attributes = `name="runner" ${counts}${formatTimeAttribute(totals.duration_ms)}`;
  yield `<?xml version="1.0" encoding="UTF-8"?>
<testsuites ${attributes}>
  <testsuite ${attributes} skipped="${countElements("skipped")}">\n`;
  for (const task of tasks) yield renderTestCase(task);
  yield "  </testsuite>\n</testsuites>\n";
}

function renderTestCase(task: TaskResult): string {
  const element = STATUS_ELEMENTS[task.status];
  const failedChecks = task.checks.flatMap((check) => {
    const { text, tone } = getCheckLabel(check, task);
    return tone === "bad" ? `$ ${check.command}${check.status === "failed" ? "" : ` (${text})`}\n${check.output}` : [];
  });
  const cause = [task.detail, ...failedChecks].map(escapeXml);
  const type = element === "skipped" ? "" : ` type="${escapeXml(task.reason)}"`;
  const systemOut = [
    ...listCaveats(task).map((caveat) => `(${caveat})`),
    // A failure's element already has `detail`.
    ...(task.status === "passed" && (task.proof || task.audit) ? [task.detail] : []),
    ...listUndetectedFindings(task).map(({ path, line, body }) => `${path}:${line}: ${body}`),
    task.message ?? "",
  ]
    .join("\n")
    .trim();
  const children = [
    element &&
      `<${element}${type} message="${escapeXml(getFirstLine(task.detail))}">${cause.join("\n\n")}</${element}>`,
    systemOut && `<system-out>${escapeXml(systemOut)}</system-out>`,
  ].flatMap((child) => (child ? [`      ${child}\n`] : []));
  const attributes = `classname="runner" name="${escapeXml(task.id)}"${formatTimeAttribute(task.duration_ms)}`;
  return `    <testcase ${attributes}>\n${children.join("")}    </testcase>\n`;
}
