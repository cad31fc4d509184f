import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { TranscriptEntry } from "../../entries.ts";
import { formatDuration } from "../../format.ts";
import { findFailure } from "../failure.ts";
import { InlineText, stripBackticks } from "./components.tsx";
import { HighlightedCode, Markdown } from "./markup.tsx";
import { useToggle } from "./route.ts";
import { createMatcher, HighlightedMatches } from "./search.tsx";

const LABELS: Record<TranscriptEntry["kind"], string> = {
  prompt: "Prompt",
  context: "Context",
  reasoning: "Thought",
  message: "Message",
  plan: "Plan",
  command: "Shell",
  edit: "Edit",
  tool: "Tool",
  check: "Check",
  policy: "Policy",
  notice: "Notice",
};

export const PROSE_KINDS: TranscriptEntry["kind"][] = ["prompt", "reasoning", "message", "plan"];

/** Returns an entry's displayed strings, for search. */
export const getSearchableTexts = ({ kind, title, body, outcome }: TranscriptEntry) => [
  kind === "notice" ? stripBackticks(title) : title,
  body,
  outcome,
];

interface Props {
  entry: TranscriptEntry;
  /** Key under which the expanded state is stored. */
  toggleKey: string;
  /** The current search, for which the expanded state is stored separately. */
  query?: string;
  open?: boolean;
  /** Tags for the summary line. */
  children?: ComponentChildren;
}

/** Prose is always visible. Other entries are a summary line that expands to show the output. */
export function EntryView({ entry, toggleKey, query = "", open = false, children }: Props) {
  const { kind, tone, title, body, outcome, durationMs } = entry;
  const [isOpen, setOpen] = useToggle(toggleKey + query, open);
  const label = <span class="label">{LABELS[kind]}</span>;
  if (PROSE_KINDS.includes(kind)) {
    return (
      <div class={`entry line ${kind}`} data-position={toggleKey}>
        {label}
        <Prose entry={entry} query={query} />
      </div>
    );
  }
  const Title = kind === "notice" ? InlineText : HighlightedMatches;
  const line = (
    <>
      {label}
      <span class="title">
        <Title text={title} query={query} />
      </span>
      {children}
      {outcome && (
        <span class={`outcome ${tone}`}>
          <HighlightedMatches text={outcome} query={query} />
        </span>
      )}
      {durationMs !== undefined && <span class="took">{formatDuration(durationMs)}</span>}
    </>
  );
  if (!body.trim())
    return (
      <div class={`entry line ${kind} is-${tone}`} data-position={toggleKey}>
        {line}
      </div>
    );
  return (
    <details
      class={`entry ${kind} is-${tone}`}
      data-position={toggleKey}
      open={isOpen}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary class="line" data-stop>
        {line}
      </summary>
      <Output entry={entry} query={query} isOpen={isOpen} />
    </details>
  );
}

/** Makes a scroll container focusable, for keyboard scrolling. */
const SCROLLABLE_PROPS = { tabIndex: 0 };

function Prose({ entry: { kind, body }, query }: { entry: TranscriptEntry; query: string }) {
  // A prompt may quote a log, and an answer may be JSON. Neither is Markdown.
  if (query || kind === "prompt" || body.startsWith("{")) {
    return (
      <p class="verbatim" {...SCROLLABLE_PROPS}>
        <HighlightedMatches text={body} query={query} />
      </p>
    );
  }
  if (kind !== "plan") return <Markdown text={body} />;
  return (
    <ul>
      {body.split("\n").map((step, index) => (
        <li key={index} class={step.startsWith("[x]") ? "done" : undefined}>
          {step.slice(4)}
        </li>
      ))}
    </ul>
  );
}

/** Also rendered while collapsed, for find-in-page. When expanded, scrolls to the first match or the failure. */
function Output({ entry, query, isOpen }: { entry: TranscriptEntry; query: string; isOpen: boolean }) {
  const text = entry.body.trimEnd();
  const hasFailed = entry.tone === "bad" || entry.outcome?.startsWith("exit");
  const outputRef = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => {
    if (!isOpen || !outputRef.current) return;
    const scrollTarget = outputRef.current.querySelector<HTMLElement>("mark, .failure");
    if (scrollTarget) outputRef.current.scrollTop = scrollTarget.offsetTop - outputRef.current.clientHeight / 5;
    else if (hasFailed) outputRef.current.scrollTop = outputRef.current.scrollHeight;
  }, [isOpen, query]);

  function renderContent() {
    if (query && createMatcher(query)(text)) return <HighlightedMatches text={text} query={query} />;
    if (entry.kind === "edit") return <HighlightedCode text={text} language={isOpen ? "diff" : ""} />;
    const start = hasFailed ? findFailure(text) : undefined;
    if (start === undefined) return text;
    const end = text.indexOf("\n", start) + 1 || text.length;
    return (
      <>
        {text.slice(0, start)}
        <span class="failure">{text.slice(start, end)}</span>
        {text.slice(end)}
      </>
    );
  }
  return (
    <pre ref={outputRef} {...SCROLLABLE_PROPS}>
      {renderContent()}
    </pre>
  );
}
