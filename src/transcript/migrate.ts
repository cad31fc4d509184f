// Adds to the events of earlier releases the fields that those expressed only in the text of their messages.
// The strings below are copies of what those releases wrote, and must not follow changes to the current prompts.

import type { Event } from "./events.ts";
import { getContentText, type HistoryItem, isMessage } from "./items.ts";

/** Events of an older revision lack the fields that this module adds. */
export const TRANSCRIPT_REVISION = 1;

const RESUMED =
  "This thread was stopped and has been resumed in a new sandbox. The changes in your patch are in place; running processes, /tmp and git-ignored files that you made are gone.";
const DEFAULT_FOLLOW_UP = /^Carry on, and finish the task\.(\n|$)/;

/** One transcript can mix revisions, since each resumed run starts with its own `thread.started`. */
export function* migrateEvents(events: Iterable<Event>): Generator<Event> {
  let isCurrent = false;
  let previous: Event | undefined;
  for (const event of events) {
    if (event.type === "thread.started") isCurrent = (event.revision ?? 0) >= TRANSCRIPT_REVISION;
    yield isCurrent ? event : migrateEvent(event, previous);
    previous = event;
  }
}

function migrateEvent(event: Event, previous: Event | undefined): Event {
  if (event.type !== "context.appended" && event.type !== "context.replaced") return event;
  if (event.type === "context.replaced" || previous?.type !== "turn.started") {
    return { ...event, items: event.items.map(addMessageKind) };
  }
  const prompt = getContentText(event.items.find(isMessage)?.content);
  if (previous.cause !== "resume") {
    const reviewedDiff = parseReviewedDiff(prompt);
    return reviewedDiff ? { ...event, reviewed_diff: reviewedDiff } : event;
  }
  const followUp = prompt.replace(RESUMED, "").trim();
  return DEFAULT_FOLLOW_UP.test(followUp) ? event : { ...event, follow_up: followUp };
}

function addMessageKind(item: HistoryItem): HistoryItem {
  if (!isMessage(item) || item.role === "assistant") return item;
  const text = getContentText(item.content);
  if (text.startsWith("<permissions instructions>\n")) return { ...item, runner_kind: "permissions" };
  return text.startsWith("<environment_context>\n") ? { ...item, runner_kind: "environment" } : item;
}

/** The diff is inside a tag, with a line number before each line. */
function parseReviewedDiff(prompt: string): string | undefined {
  // The last match, since text that is quoted before it may contain such a tag.
  const closingTag = [...prompt.matchAll(/\n<\/(untrusted_change_\w+)>/g)].at(-1);
  const numberedDiff = closingTag && prompt.slice(prompt.indexOf(`<${closingTag[1]}>\n`), closingTag.index);
  return numberedDiff?.replace(/\n(?: {5}| {0,4}\d+) /g, "\n").replace(/^.*\n/, "");
}
