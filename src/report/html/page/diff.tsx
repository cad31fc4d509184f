import { useMemo } from "preact/hooks";
import { formatCount } from "../../../lib/text.ts";
import type { UndetectedChange } from "../../../transcript/events.ts";
import { type DiffLine, getLineEndingsLabel, isInLineRange, parseDiffLines } from "../patch.ts";
import type { FileChange, TaskData } from "../types.ts";
import type { OverviewRow } from "./blocks.ts";
import { CodeLines, getDisplayText, LINES_PER_RENDER } from "./code-lines.tsx";
import {
  ChangeSize,
  formatFileTitle,
  InlineText,
  LineCounts,
  Note,
  Tag,
  UndetectedDescription,
} from "./components.tsx";
import { FileList } from "./file-list.tsx";
import { IncrementalList } from "./incremental-list.tsx";
import { getFileAnchor, getParam, setToggles, useToggle } from "./route.ts";
import { createMatcher, HighlightedMatches, SearchBox } from "./search.tsx";

/** Above this many diff lines, a file starts collapsed, and a patch is laid out only near the viewport. */
const LONG_DIFF_LINE_COUNT = 2000;

interface ParsedFile extends FileChange {
  title: string;
  lines: DiffLine[];
  startsCollapsed: boolean;
  /** Lines that match the search query. */
  matchingLines: DiffLine[];
}

export function Diff({ row, data, files }: { row: OverviewRow; data: TaskData; files: FileChange[] }) {
  const query = getParam("find");
  const parsedFiles = useMemo(() => files.map(parseFile), [files]);
  const visibleFiles = useMemo(() => searchFiles(parsedFiles, query), [parsedFiles, query]);
  const truncatedCount = files.filter(({ isTruncated }) => isTruncated).length;
  const matchCount = visibleFiles.reduce((sum, { matchingLines }) => sum + matchingLines.length, 0);
  const isLong = parsedFiles.reduce((sum, { lines }) => sum + lines.length, 0) > LONG_DIFF_LINE_COUNT;
  const getToggleKey = ({ path }: FileChange) => `${row.id}/${getFileAnchor(path)} `;
  return (
    <section class="changes">
      <div class="tools stays">
        <h2>
          {formatCount(files.length, "file")} changed {row.changes && <LineCounts {...row.changes} />}
        </h2>
        <SearchBox label="Search the diff" name="find" />
        {files.length > 1 &&
          [false, true].map((open) => (
            <button
              key={open}
              type="button"
              class="button"
              onClick={() =>
                setToggles(
                  visibleFiles.map((file) => getToggleKey(file) + query),
                  open,
                )
              }
            >
              {open ? "Expand all" : "Collapse all"}
            </button>
          ))}
      </div>
      <div role="status">
        {query && (
          <p class="facts">
            Found in {formatCount(visibleFiles.length, "file")}, on {formatCount(matchCount, "line")}. Enter goes to the
            next.
          </p>
        )}
        {truncatedCount > 0 && (
          <Note>
            {query ? "This search is partial: the" : "The"} page holds only a part of the diff of{" "}
            {formatCount(truncatedCount, "file")}. changes.patch has the rest.
          </Note>
        )}
      </div>
      <div class={isLong ? "files long" : "files"} key={query}>
        {files.length > 1 && visibleFiles.length > 0 && <FileList id={row.id} files={visibleFiles} query={query} />}
        <div>
          <IncrementalList
            items={visibleFiles}
            getWeight={({ lines, startsCollapsed }) => (10 + (startsCollapsed ? 0 : lines.length)) / LINES_PER_RENDER}
            isSearchTarget={(file, { key }) => getToggleKey(file) === key}
          >
            {(file) => (
              <FileDiff key={file.path} file={file} toggleKey={getToggleKey(file)} query={query} result={data.result} />
            )}
          </IncrementalList>
        </div>
      </div>
    </section>
  );
}

function parseFile(file: FileChange): ParsedFile {
  const lines = parseDiffLines(file.diff);
  return {
    ...file,
    title: formatFileTitle(file),
    lines,
    startsCollapsed: file.isGenerated || lines.length > LONG_DIFF_LINE_COUNT,
    matchingLines: [],
  };
}

function searchFiles(files: ParsedFile[], query: string): ParsedFile[] {
  if (!query) return files;
  const matches = createMatcher(query);
  return files
    .map((file) => ({
      ...file,
      matchingLines: file.lines.filter((line) => line.kind !== "note" && matches(getDisplayText(line))),
    }))
    .filter(({ matchingLines, title }) => matchingLines.length > 0 || matches(title));
}

/** Flags the lines of each change, and describes it below the last one. */
function markUndetectedChanges(lines: DiffLine[], changes: UndetectedChange[]) {
  // A deletion at the end of a file has no line after it.
  const findLastLine = (change: UndetectedChange) =>
    lines.findLast((line) => isInLineRange(line, change)) ?? lines.findLast((line) => line.kind === "removed");
  const changesByLastLine = Map.groupBy(changes, findLastLine);
  return {
    isFlagged: (line: DiffLine) => changes.some((change) => isInLineRange(line, change)),
    renderAnnotations: (line: DiffLine) =>
      changesByLastLine.get(line)?.map((change, index) => (
        <Note key={index}>
          <b>No check detects this.</b> <UndetectedDescription change={change} />
        </Note>
      )),
  };
}

function FileDiff(props: { file: ParsedFile; toggleKey: string; query: string; result: TaskData["result"] }) {
  const { file, toggleKey, query, result } = props;
  const { path, kind, lines, matchingLines, startsCollapsed } = file;
  const [isOpen, setOpen] = useToggle(toggleKey + query, !startsCollapsed || matchingLines.length > 0);
  const visibleLines = startsCollapsed && matchingLines.length > 0 ? matchingLines : lines;
  const undetected = result.evidence?.undetected?.filter((change) => change.path === path) ?? [];
  // Preact skips rendering when it receives the same element again.
  const body = useMemo(
    () =>
      // A collapsed file is rendered as plain text, so that find-in-page can match and expand it.
      isOpen ? (
        <CodeLines
          lines={visibleLines}
          path={path}
          query={query}
          {...markUndetectedChanges(visibleLines, undetected)}
        />
      ) : (
        <pre>{visibleLines.map(getDisplayText).join("\n")}</pre>
      ),
    [isOpen, visibleLines, query],
  );
  const lineEndingsLabel = useMemo(() => getLineEndingsLabel(lines, file.line_endings), [lines]);
  const objections = result.audit?.objections?.filter((objection) => objection.path === path) ?? [];
  function onToggle({ currentTarget: detailsElement }: { currentTarget: HTMLDetailsElement }) {
    setOpen(detailsElement.open);
    // Collapsing a file while scrolled into it would leave the viewport below its heading.
    if (!detailsElement.open && detailsElement.contains(document.activeElement))
      detailsElement.scrollIntoView({ block: "nearest" });
  }
  const tags = [
    file.old_path ? "renamed" : { add: "new", delete: "deleted", update: "" }[kind],
    file.isGenerated && "generated",
    result.merge?.conflicts.includes(path) && "had a conflict",
    visibleLines !== lines && "matching lines only",
  ];
  const warnings = [
    lineEndingsLabel,
    result.evidence?.files.includes(file.old_path ?? path) &&
      !undetected.length &&
      result.proof !== "not_exercised" &&
      "the pass needs this change",
    undetected.length > 0 && formatCount(undetected.length, "undetected change"),
    file.isTruncated && (file.diff ? "truncated" : "not in this page"),
  ];
  return (
    <details class="file card" data-position={toggleKey} open={isOpen} onToggle={onToggle}>
      <summary id={`at-${getFileAnchor(path)}`} class="line" data-stop>
        <span class="title">
          <HighlightedMatches text={file.title} query={query} />
        </span>
        {tags.map((tag) => tag && <Tag key={tag}>{tag}</Tag>)}
        {warnings.map(
          (tag) =>
            tag && (
              <Tag key={tag} tone="warn">
                {tag}
              </Tag>
            ),
        )}
        <ChangeSize file={file} />
      </summary>
      {objections.map(({ problem }) => (
        <Note key={problem} tone="bad">
          <b>The audit objects:</b> <InlineText text={problem} />
        </Note>
      ))}
      {body}
      {file.isTruncated && <p class="empty">changes.patch has the rest.</p>}
    </details>
  );
}
