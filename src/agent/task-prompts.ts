import { createMessage, type HistoryItem } from "../transcript/items.ts";
import { ANSWERED_PROMPTS_NOTE } from "./prompt/messages.ts";

/** The task's prompts, which are kept verbatim when the history is replaced. */
export class TaskPrompts {
  readonly items: HistoryItem[] = [];
  #answeredCount = 0;
  #firstUnanswered: HistoryItem | undefined;

  add(prompt: HistoryItem): void {
    // In a resumed thread, the previous prompt may still be unanswered.
    if (this.#answeredCount === this.items.length) this.#firstUnanswered = prompt;
    this.items.push(prompt);
  }

  /** Marks all prompts as answered. The latest remains current for repair rounds until another is added. */
  markAnswered(): void {
    this.#answeredCount = this.items.length;
  }

  /** Inserts a note after the answered prompts, which the model would otherwise treat as new requests. */
  insertAnsweredNote(items: HistoryItem[]): HistoryItem[] {
    if (this.#firstUnanswered === this.items[0]) return items;
    return items.flatMap((item) =>
      item === this.#firstUnanswered ? [createMessage("developer", ANSWERED_PROMPTS_NOTE), item] : [item],
    );
  }
}
