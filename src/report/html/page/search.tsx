import { useRef } from "preact/hooks";
import { getParam, setParam } from "./route.ts";
import { MATCH_SELECTOR, readSearchPosition, repeatScroll, type SearchPosition } from "./scroll.ts";

export const toSearchPattern = (query: string): RegExp =>
  new RegExp(`(${query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");

/** Returns a predicate for whether any text contains `query`, ignoring case. An empty query always matches. */
export function createMatcher(query: string): (...texts: (string | undefined)[]) => boolean {
  const pattern = toSearchPattern(query);
  return (...texts) => !query || texts.some((text) => text && pattern.test(text));
}

/** A short query can match a long text more often than the page can render. */
const MAX_HIGHLIGHTS = 500;

/** Highlights each match of `query` in `text`. */
export function HighlightedMatches({ text, query = "" }: { text: string; query?: string }) {
  if (!query) return text;
  const parts = text.split(toSearchPattern(query), 2 * MAX_HIGHLIGHTS);
  const rest = text.slice(parts.join("").length);
  return <>{[...parts.map((part, index) => (index % 2 ? <mark key={index}>{part}</mark> : part)), rest]}</>;
}

/** A search box bound to the URL parameter `name`. Enter selects the next match, and Shift+Enter the previous. */
export function SearchBox({ label, name }: { label: string; name: "q" | "find" }) {
  /** The position before the query was shortened, since each deleted character changes the results. */
  const positionRef = useRef<SearchPosition>(undefined);
  function setQuery(input: HTMLInputElement, query: string) {
    const isDeletion = getParam(name).includes(query);
    const position = isDeletion ? (positionRef.current ?? readSearchPosition(input)) : undefined;
    positionRef.current = query ? position : undefined;
    if (!query && position) return setParam(name, "", position);
    // The input is sticky, so the start of the results may be far above the viewport.
    input.parentElement?.nextElementSibling?.scrollIntoView({ block: "nearest" });
    setParam(name, query);
  }
  function onKeyDown(event: KeyboardEvent & { currentTarget: HTMLInputElement }) {
    if (event.key !== "Backspace" && event.key !== "Delete") positionRef.current = undefined;
    if (event.key === "Enter") selectNextMatch(event.shiftKey ? -1 : 1);
    if (event.key !== "Escape") return;
    event.preventDefault();
    if (getParam(name)) setQuery(event.currentTarget, "");
    else event.currentTarget.blur();
  }
  return (
    <input
      type="search"
      data-key="/"
      aria-label={label}
      placeholder={label}
      value={getParam(name)}
      onInput={({ currentTarget }) => setQuery(currentTarget, currentTarget.value)}
      onKeyDown={onKeyDown}
    />
  );
}

function selectNextMatch(direction: number) {
  const marks = [...document.querySelectorAll(MATCH_SELECTOR)].filter((mark) => mark.checkVisibility());
  const index = marks.findIndex((mark) => mark.classList.contains("current"));
  marks[index]?.classList.remove("current");
  const next = marks.at((index < 0 ? Math.min(0, direction) : index + direction) % marks.length);
  next?.classList.add("current");
  repeatScroll(() => next?.scrollIntoView({ block: "center" }));
}
