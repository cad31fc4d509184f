import type { EmitEvent, EventByType } from "../transcript/events.ts";
import {
  createToolOutput,
  getContentText,
  type HistoryItem,
  isMessage,
  isToolCall,
  isToolOutput,
  type MessageKind,
} from "../transcript/items.ts";
import { estimateTokens } from "../transcript/usage.ts";
import { INTERRUPTED_CALL_OUTPUT } from "./prompt/messages.ts";
import type { TaskPrompts } from "./task-prompts.ts";

const isSameMessage = (a: HistoryItem, b: HistoryItem) =>
  a.type === "message" &&
  b.type === "message" &&
  a.role === b.role &&
  getContentText(a.content) === getContentText(b.content);

const MESSAGE_KINDS: MessageKind[] = ["permissions", "environment"];

/** The inputs that a prompt was built from, as the transcript records them. */
export type PromptMetadata = Pick<EventByType<"context.appended">, "follow_up" | "reviewed_diff">;

/** The model's input. Append-only between calls to `replace`, so that each request is a prefix of the next. */
export class History {
  items: HistoryItem[];
  readonly prompts: TaskPrompts;
  /** The size in tokens: the server's last count, plus an estimate for the items appended since. */
  tokens: number;
  readonly #emit: EmitEvent;

  /** `items` are already in the transcript. */
  constructor(items: HistoryItem[], prompts: TaskPrompts, emit: EmitEvent) {
    this.items = items;
    this.prompts = prompts;
    this.tokens = estimateTokens(items);
    this.#emit = emit;
  }

  /** Returns the items before the first environment message. Tasks share them as a cacheable prefix. */
  getPreamble(): HistoryItem[] {
    const end = this.items.findIndex((item) => item.runner_kind === "environment");
    return this.items.slice(0, end);
  }

  append(...items: HistoryItem[]): void {
    this.appendWithMetadata(items, {});
  }

  appendWithMetadata(items: HistoryItem[], metadata: PromptMetadata): void {
    this.items.push(...items);
    this.tokens += estimateTokens(items);
    this.#emit({ type: "context.appended", items, ...metadata });
  }

  /** Appends a permissions or environment message unless the first `lineCount` lines match the latest one. */
  appendIfChanged(item: HistoryItem, lineCount = Infinity): void {
    const getLeadingLines = (candidate?: HistoryItem) =>
      candidate?.type === "message" && getContentText(candidate.content).split("\n").slice(0, lineCount).join("\n");
    if (getLeadingLines(this.#findLatest(item.runner_kind)) !== getLeadingLines(item)) this.append(item);
  }

  /** `reportedTokens` is the server's count for the history with this reply, if any. The caller emits the event. */
  addReply(items: HistoryItem[], reportedTokens: number | null): void {
    this.items.push(...items);
    this.tokens = reportedTokens ?? this.tokens + estimateTokens(items);
  }

  /** Returns the preamble, the first environment message, the latest message of each `MessageKind`, and the prompts. */
  getRetainedItems(): HistoryItem[] {
    const initialItems = this.items.slice(0, this.getPreamble().length + 1);
    const current = MESSAGE_KINDS.flatMap((kind) => this.#findLatest(kind) ?? []);
    return [...new Set([...initialItems, ...current, ...this.prompts.items])];
  }

  /** Resets the history to `getRetainedItems()`, followed by the `items` that those do not duplicate or supersede. */
  replace(
    items: HistoryItem[],
    eventFields: Pick<EventByType<"context.replaced">, "cause" | "usage" | "cost" | "estimate">,
  ): void {
    const retainedItems = this.prompts.insertAnsweredNote(this.getRetainedItems());
    // A server's compaction echoes messages without the runner's fields, and possibly with a different role.
    const contextTexts = new Set(
      this.items.flatMap((item) => (isMessage(item) && item.runner_kind ? getContentText(item.content) : [])),
    );
    const isRedundant = (item: HistoryItem) =>
      (isMessage(item) && contextTexts.has(getContentText(item.content))) ||
      retainedItems.some((kept) => isSameMessage(item, kept));
    this.items = [...retainedItems, ...items.filter((item) => !isRedundant(item))];
    this.tokens = estimateTokens(this.items);
    this.#emit({ type: "context.replaced", items: [...this.items], ...eventFields });
  }

  #findLatest(kind: MessageKind | undefined): HistoryItem | undefined {
    return this.items.findLast((item) => item.runner_kind === kind);
  }
}

/** Creates placeholder outputs for interrupted tool calls, which are never rerun. */
export function createMissingOutputs(history: readonly HistoryItem[]): HistoryItem[] {
  const answered = new Set(history.filter(isToolOutput).map((item) => item.call_id));
  return history
    .filter(isToolCall)
    .flatMap((call) => (answered.has(call.call_id) ? [] : createToolOutput(call, INTERRUPTED_CALL_OUTPUT)));
}
