import type { ToolContext } from "../tools/tool.ts";
import type { EmitEvent, NewThreadItem } from "../transcript/events.ts";

export type ItemLog = ReturnType<typeof createItemLog>;

/** Numbers the transcript's items, starting at `nextIndex`. */
export function createItemLog(emit: EmitEvent, nextIndex: number) {
  const createId = () => `item_${nextIndex++}`;
  const recordItem = (item: NewThreadItem) => emit({ type: "item.completed", item: { id: createId(), ...item } });
  const startItem: ToolContext["startItem"] = (started) => {
    const item = { id: createId(), ...started };
    if ("status" in item) emit({ type: "item.started", item });
    return (completion) => emit({ type: "item.completed", item: { ...item, ...completion } });
  };
  return { createId, recordItem, startItem };
}
