// Saves and restores the scroll position. In a long diff, a block's height is an estimate until it is laid out, so
// `scrollY` alone is unstable. The offset of the block at the top of the viewport corrects it.

export interface ScrollPosition {
  y: number;
  block: { index: number; top: number } | undefined;
}

const getBlockTops = () =>
  Array.from(document.querySelectorAll(".long .line-block"), (block) => block.getBoundingClientRect().top);

export function readScrollPosition(): ScrollPosition {
  const blocks = getBlockTops().map((top, index) => ({ index, top }));
  return { y: scrollY, block: blocks.findLast(({ top }) => top <= 0) };
}

export function restoreScrollPosition({ y, block }: ScrollPosition): void {
  scrollTo(0, y);
  if (block) scrollBy(0, (getBlockTops()[block.index] ?? block.top) - block.top);
}

/** Returns the total height of the sticky elements at the top of the viewport. */
export const getStickyHeight = (): number =>
  Number.parseFloat(getComputedStyle(document.documentElement).getPropertyValue("--top"));

export function isInViewport(element: Element): boolean {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > getStickyHeight() && top < innerHeight;
}

const LAYOUT_FRAME_COUNT = 3;
let pendingFrameId = 0;

/**
 * Calls `scroll` now and in the next `frameCount` frames. Its target moves when the nearby blocks are laid out, and
 * after an input event the browser scrolls to the caret.
 */
export function repeatScroll(scroll: () => void, frameCount = LAYOUT_FRAME_COUNT): void {
  scroll();
  cancelAnimationFrame(pendingFrameId);
  if (frameCount > 0) pendingFrameId = requestAnimationFrame(() => repeatScroll(scroll, frameCount - 1));
}

/** The search result that the user is reading. It identifies the same element once the search is cleared. */
export interface SearchPosition {
  /** The `data-position` of a file, timeline entry or task row. It is also its toggle key when there is no search. */
  key: string;
  /** The `data-line` of a line in that file. */
  line: string | undefined;
  top: number;
  /** The scroll offset of an entry's output. */
  outputScrollTop: number;
}

export const MATCH_SELECTOR = "mark:not(nav *)";

/** Prefers the selected match, then the first match in the viewport, then the element at its center. */
export function readSearchPosition(input: HTMLElement): SearchPosition | undefined {
  // Measuring a match in a block that is not laid out would force its layout.
  const isDisplayed = (mark: Element) => mark.checkVisibility({ contentVisibilityAuto: true }) && isInViewport(mark);
  const selected = document.querySelector("mark.current");
  // If the input is not sticky, the user scrolls away from the selected match in order to clear the search.
  const isInputSticky = input.parentElement && getComputedStyle(input.parentElement).position === "sticky";
  const match =
    selected && (!isInputSticky || isDisplayed(selected))
      ? selected
      : ([...document.querySelectorAll(MATCH_SELECTOR)].find(isDisplayed) ??
        document.elementFromPoint(innerWidth / 2, innerHeight / 2));
  const container = match?.closest<HTMLElement>("[data-position]");
  const element = match?.closest<HTMLElement>("[data-line]") ?? container;
  if (!container?.dataset.position || !element) return undefined;
  return {
    key: container.dataset.position,
    line: element.dataset.line,
    top: isInViewport(element) ? element.getBoundingClientRect().top : innerHeight / 2,
    outputScrollTop: container.querySelector("pre")?.scrollTop ?? 0,
  };
}

function findSearchTarget({ key, line }: SearchPosition) {
  const container = document.querySelector(`[data-position="${CSS.escape(key)}"]`);
  return { container, element: line ? container?.querySelector(`[data-line="${line}"]`) : container };
}

const scrollToOffset = (element: Element, top: number) => scrollBy(0, element.getBoundingClientRect().top - top);

export function restoreSearchPosition(position: SearchPosition): void {
  const { container, element } = findSearchTarget(position);
  if (element) repeatScroll(() => scrollToOffset(element, position.top));
  container?.querySelector("pre")?.scrollTo(0, position.outputScrollTop);
}

/** If the element at `position` is in the viewport, returns a function that scrolls it back to its current offset. */
export function pinSearchTarget(position: SearchPosition | undefined): (() => void) | undefined {
  const element = position && findSearchTarget(position).element;
  if (!element || !isInViewport(element)) return undefined;
  const { top } = element.getBoundingClientRect();
  return () => scrollToOffset(element, top);
}
