import type { ComponentChildren } from "preact";
import { type DiffLine, hasMixedLineEndings } from "../patch.ts";
import { escapeInvisible } from "./components.tsx";
import { IncrementalList } from "./incremental-list.tsx";
import { HighlightedCode } from "./markup.tsx";
import { createMatcher, HighlightedMatches } from "./search.tsx";

export const LINES_PER_RENDER = 500;
/** In a long diff, the browser lays out a block only when it is near the viewport. */
const LINES_PER_BLOCK = 100;

/** Returns the text to display and search. A trailing carriage return is rendered as a separate marker. */
export const getDisplayText = ({ text }: DiffLine): string => escapeInvisible(text.replace(/\r$/, ""));

const getLineKey = (line: DiffLine) => (line.kind === "note" ? undefined : `${line.old ?? ""}:${line.new ?? ""}`);

interface Props {
  lines: DiffLine[];
  path: string;
  query?: string;
  isFlagged?(line: DiffLine): boolean;
  /** Returns what to display below `line`. */
  renderAnnotations?(line: DiffLine): ComponentChildren;
}

export function CodeLines({ lines, path, query = "", isFlagged, renderAnnotations }: Props) {
  const language = path.split(/[./]/).at(-1) ?? "";
  const shouldMarkCrlf = hasMixedLineEndings(lines);
  const matches = createMatcher(query);
  const renderLine = (line: DiffLine) => {
    const text = getDisplayText(line);
    return (
      <div
        class={`diff-line ${line.kind === "note" ? "hunk" : line.kind}${isFlagged?.(line) ? " at-fault" : ""}`}
        data-line={getLineKey(line)}
      >
        <span>{line.old}</span>
        <span>{line.new}</span>
        <div>
          {query && line.kind !== "note" && matches(text) ? (
            <code>
              <HighlightedMatches text={text} query={query} />
            </code>
          ) : (
            <HighlightedCode text={text} language={line.kind === "note" ? "" : language} />
          )}
          {shouldMarkCrlf && line.text.endsWith("\r") && <span class="return">CRLF</span>}
        </div>
      </div>
    );
  };
  const blocks = Array.from({ length: Math.ceil(lines.length / LINES_PER_BLOCK) }, (_, index) =>
    lines.slice(index * LINES_PER_BLOCK, (index + 1) * LINES_PER_BLOCK),
  );
  return (
    <div class="code-lines">
      <IncrementalList
        items={blocks}
        getWeight={({ length }) => length / LINES_PER_RENDER}
        isSearchTarget={(block, position) =>
          !!position.line && block.some((line) => getLineKey(line) === position.line)
        }
      >
        {(block) => (
          <div class="line-block" style={{ "--lines": block.length }}>
            {block.map((line) => [renderLine(line), renderAnnotations?.(line)])}
          </div>
        )}
      </IncrementalList>
    </div>
  );
}
