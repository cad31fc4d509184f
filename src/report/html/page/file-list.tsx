// The list of changed files: a sidebar on a wide screen, and a popover on a narrow one.
import { useEffect, useRef } from "preact/hooks";
import { formatCount } from "../../../lib/text.ts";
import type { DiffLine } from "../patch.ts";
import type { FileChange } from "../types.ts";
import { ChangeSize, escapeInvisible, Tag } from "./components.tsx";
import { IncrementalList } from "./incremental-list.tsx";
import { buildSearchLink, getFileAnchor } from "./route.ts";
import { getStickyHeight, isInViewport } from "./scroll.ts";
import { HighlightedMatches } from "./search.tsx";

interface Props {
  id: string;
  files: (FileChange & { matchingLines: DiffLine[] })[];
  query: string;
}

/** A file counts as scrolled past when fewer pixels than this remain in the viewport. */
const MIN_VISIBLE_HEIGHT = 40;

export function FileList({ id, files, query }: Props) {
  const listRef = useRef<HTMLElement>(null);
  const updateList = () => listRef.current && markCurrentFile(listRef.current);
  useEffect(() => {
    const abortController = new AbortController();
    for (const type of ["scroll", "focusin"]) addEventListener(type, updateList, { signal: abortController.signal });
    updateList();
    return () => abortController.abort();
  }, []);
  const hideList = () => listRef.current?.matches(":popover-open") && listRef.current.hidePopover();
  return (
    <>
      <button type="button" class="button file-list-button" popoverTarget="file-list">
        List {formatCount(files.length, "file")}
      </button>
      <nav
        id="file-list"
        class="file-list card"
        aria-label="Changed files"
        popover="auto"
        ref={listRef}
        onToggle={() => listRef.current && scrollToCurrentLink(listRef.current)}
      >
        <IncrementalList items={files} getWeight={() => 1 / 200}>
          {(file) => (
            <a
              key={file.path}
              href={buildSearchLink(id, "result", getFileAnchor(file.path))}
              class={file.isGenerated ? "plain" : undefined}
              onClick={hideList}
            >
              <span>
                <HighlightedMatches text={escapeInvisible(file.path)} query={query} />
              </span>
              {file.matchingLines.length > 0 ? <Tag>{file.matchingLines.length}</Tag> : <ChangeSize file={file} />}
            </a>
          )}
        </IncrementalList>
      </nav>
    </>
  );
}

/** Sets the attribute directly, since rendering thousands of links again would slow scrolling. */
function markCurrentFile(list: HTMLElement): void {
  const files = [...document.querySelectorAll(".file")];
  const viewportTop = getStickyHeight() + MIN_VISIBLE_HEIGHT;
  // The last files may be too short to reach the top of the viewport, so the focused one takes precedence.
  const focused = document.activeElement?.closest(".file");
  const current =
    focused && isInViewport(focused)
      ? focused
      : files.find((file) => file.getBoundingClientRect().bottom > viewportTop);
  const link = current && list.children[files.indexOf(current)];
  if (!link || link.hasAttribute("aria-current")) return;
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  link.setAttribute("aria-current", "location");
  scrollToCurrentLink(list);
}

/** `scrollIntoView` would also scroll the page. */
function scrollToCurrentLink(list: HTMLElement): void {
  const link = list.querySelector<HTMLElement>("[aria-current]");
  if (!link) return;
  const top = link.offsetTop - list.scrollTop;
  if (top < 0 || top + link.offsetHeight > list.clientHeight) list.scrollTop = link.offsetTop - list.clientHeight / 2;
}
