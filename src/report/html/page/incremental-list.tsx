import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { getRoute } from "./route.ts";
import { pinSearchTarget, type SearchPosition } from "./scroll.ts";

interface Props<Item> {
  items: readonly Item[];
  /** The fraction of one render pass that `item` takes, from 0 to 1. */
  getWeight(item: Item): number;
  /** Whether `item` contains the position of a search that was just cleared. */
  isSearchTarget?(item: Item, position: SearchPosition): boolean;
  children(item: Item): ComponentChildren;
}

interface ChunkProps<Item> extends Props<Item> {
  startIndex: number;
  /** -1 renders toward the start of the list. */
  step: 1 | -1;
}

/** A navigation's target may be anywhere in a list, so everything must render first. Only `changes` is above all lists. */
function mustRenderAll(): boolean {
  const { id, anchor, navigation } = getRoute();
  return Boolean(navigation && ((anchor && anchor !== "changes") || navigation.scroll?.y || (!id && navigation.from)));
}

/**
 * Renders the first items, or those around the search target, immediately, and the rest in later passes, so that the
 * page stays responsive. All items are eventually rendered, for keyboard navigation, find-in-page and printing.
 */
export function IncrementalList<Item>(props: Props<Item>) {
  const { items, isSearchTarget } = props;
  const [startIndex] = useState(() => {
    const { searchPosition } = getRoute();
    return searchPosition
      ? Math.max(
          0,
          items.findIndex((item) => isSearchTarget?.(item, searchPosition)),
        )
      : 0;
  });
  return (
    <>
      <Chunk {...props} startIndex={startIndex - 1} step={-1} />
      <Chunk {...props} startIndex={startIndex} step={1} />
    </>
  );
}

function Chunk<Item>(props: ChunkProps<Item>) {
  const { items, getWeight, children, startIndex, step } = props;
  const chunkItems: Item[] = [];
  let nextIndex = startIndex;
  for (let weight = 0; nextIndex in items && weight < 1; nextIndex += step) {
    chunkItems.push(items[nextIndex] as Item);
    weight += getWeight(items[nextIndex] as Item);
  }
  const remainder = nextIndex in items && <DeferredChunk {...props} startIndex={nextIndex} />;
  return (
    <>
      {step < 0 && remainder}
      {(step < 0 ? chunkItems.reverse() : chunkItems).map((item) => children(item))}
      {step > 0 && remainder}
    </>
  );
}

/** Owns the state, so that rendering this chunk does not re-render the preceding items. */
function DeferredChunk<Item>(props: ChunkProps<Item>) {
  const [renderPass, setRenderPass] = useState<{ restoreScroll: (() => void) | undefined }>();
  useEffect(() => setRenderPass({ restoreScroll: pinSearchTarget(getRoute().searchPosition) }), []);
  useLayoutEffect(() => renderPass?.restoreScroll?.(), [renderPass]);
  return renderPass || mustRenderAll() ? <Chunk {...props} /> : null;
}
