import { truncateMiddleForDisplay } from "../../lib/truncate.ts";
import type { Event, EventByType } from "../../transcript/events.ts";
import { type TranscriptEntry, toEventEntries, toItemEntry } from "../entries.ts";
import { formatDuration, PATCH_TRUNCATION_NOTE } from "../format.ts";
import type { Colorizer } from "./color.ts";

const ENTRY_PREFIXES: Record<TranscriptEntry["kind"], string> = {
  prompt: ">",
  context: ">",
  reasoning: "~",
  message: "●",
  plan: "≡",
  command: "$",
  edit: "±",
  tool: "→",
  check: "check",
  policy: "policy",
  notice: "!",
};

const PATCH_STYLES: Record<string, Parameters<Colorizer>[0]> = { "+": "good", "-": "bad", "@": "dim", d: "bold" };

const indentLines = (text: string) => text.trimEnd().replace(/\n(?=.)/g, "\n  ");

/** Returns a function that formats an event as lines, or "". Output longer than `maxOutputLength` is truncated. */
export function createEventFormatter(colorize: Colorizer, maxOutputLength: number): (event: Event) => string {
  let root: string | undefined;
  /** Id of the command whose heading was printed last, so that its completion prints only the output. */
  let printedCommandId: string | undefined;

  function formatHeading({ kind, tone, title, body }: TranscriptEntry): string {
    const prefix = colorize(tone === "plain" ? "dim" : tone, ENTRY_PREFIXES[kind]);
    if (title) return `${prefix} ${colorize("bold", indentLines(truncateMiddleForDisplay(title, maxOutputLength)))}\n`;
    const prose = indentLines(kind === "prompt" ? truncateMiddleForDisplay(body, maxOutputLength) : body);
    return prose && `${prefix} ${colorize(kind === "reasoning" ? "dim" : "plain", prose)}\n`;
  }
  function formatOutput({ tone, title, body, outcome, durationMs }: TranscriptEntry): string {
    const output =
      title && body.trim() && colorize("dim", `  ${indentLines(truncateMiddleForDisplay(body, maxOutputLength))}\n`);
    const statusText = [outcome, durationMs && formatDuration(durationMs)].filter(Boolean).join(", ");
    return `${output}${statusText && colorize(tone, `  (${statusText})\n`)}`;
  }
  const formatEntry = (entry: TranscriptEntry) => formatHeading(entry) + formatOutput(entry);

  function formatEvent(event: Event): string {
    if (event.type === "workspace.ready") root = event.root;
    if (!("item" in event)) {
      const entries = toEventEntries(event).filter(({ kind }) => kind !== "context");
      return entries.map(formatEntry).join("");
    }
    const { type, item } = event;
    const entry = toItemEntry(item, root);
    if (item.type === "todo_list") return type === "item.completed" ? "" : formatEntry(entry);
    if (type === "item.completed") return item.id === printedCommandId ? formatOutput(entry) : formatEntry(entry);
    return type === "item.started" && item.type === "command_execution"
      ? formatHeading({ ...entry, tone: "plain" })
      : "";
  }

  return (event) => {
    const text = formatEvent(event);
    if (text) printedCommandId = event.type === "item.started" ? event.item.id : undefined;
    return text;
  };
}

export function formatPatch({ patch, truncated }: EventByType<"changes.recorded">, colorize: Colorizer): string {
  const lines = patch.split(/\r?\n/).map((line) => colorize(PATCH_STYLES[line.charAt(0)] ?? "plain", line));
  return `${patch && "\n"}${lines.join("\n")}${truncated ? `\n${PATCH_TRUNCATION_NOTE}\n` : ""}`;
}
