import { getStickyHeight, isInViewport } from "./scroll.ts";

/** Activates the element whose `data-key` is the pressed key. j and k move focus among `data-stop` elements. */
export function onShortcut(event: KeyboardEvent): void {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target instanceof HTMLInputElement) return;
  // Escape closes the file list.
  if (document.querySelector(":popover-open")) return;
  const queryAll = (selector: string) => [...document.querySelectorAll<HTMLElement>(selector)];
  const element =
    key === "j" || key === "k"
      ? findAdjacentElement(queryAll("[data-stop]"), key === "j" ? 1 : -1)
      : queryAll("[data-key]").find(({ dataset }) => dataset.key === key);
  if (!element) return;
  event.preventDefault();
  if (element instanceof HTMLInputElement || element.matches("[data-stop]")) element.focus();
  else element.click();
  if (element.matches(".file > summary")) getScrollTarget(element).scrollIntoView();
}

/** A file's heading is sticky, so its position is not the start of the file. */
const getScrollTarget = (stop: HTMLElement) => (stop.matches(".file > summary") && stop.parentElement) || stop;

/** Starts from the focused element, or from the top of the viewport if the user has scrolled away from that. */
function findAdjacentElement(allStops: HTMLElement[], direction: number): HTMLElement | undefined {
  const stops = allStops.filter((stop) => stop.checkVisibility());
  const focused = stops.find((stop) => stop === document.activeElement);
  if (focused && isInViewport(focused)) return stops[stops.indexOf(focused) + direction];
  const viewportTop = getStickyHeight();
  const isAboveViewport = (stop: HTMLElement) => getScrollTarget(stop).getBoundingClientRect().top < viewportTop;
  return direction > 0 ? stops.find((stop) => !isAboveViewport(stop)) : stops.findLast(isAboveViewport);
}
