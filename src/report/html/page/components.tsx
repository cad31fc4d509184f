import type { ComponentChildren } from "preact";
import type { ChangedFile, PullRequestRecord, UndetectedChange } from "../../../transcript/events.ts";
import { formatPullRequestLabel } from "../../entries.ts";
import { formatIdentifier, type Tone } from "../../format.ts";
import { describeUndetectedChange } from "../../undetected.ts";
import type { OverviewRow } from "./blocks.ts";
import { getRowTone } from "./rows.ts";
import { createMatcher, HighlightedMatches } from "./search.tsx";

export const StatusBadge = ({ row, query }: { row: OverviewRow; query?: string }) => (
  <span class={`badge ${getRowTone(row)}`}>
    <HighlightedMatches text={formatIdentifier(row.status)} query={query} />
  </span>
);

export const Tag = ({ tone = "plain", children }: { tone?: Tone; children: ComponentChildren }) => (
  <span class={`tag ${tone}`}>{children}</span>
);

export const LineCounts = ({ additions, deletions }: { additions: number; deletions: number }) => (
  <span class="counts">
    <span class="good">+{additions}</span> <span class="bad">−{deletions}</span>
  </span>
);

export const ChangeSize = ({ file: { additions, deletions } }: { file: ChangedFile }) =>
  additions === null || deletions === null ? <Tag>binary</Tag> : <LineCounts {...{ additions, deletions }} />;

export const formatFileTitle = ({ path, old_path }: ChangedFile): string =>
  escapeInvisible(old_path ? `${old_path} → ${path}` : path);

export const UnknownValue = () => <abbr title="Unknown">–</abbr>;

export const Chip = (props: { pressed: boolean; onClick(): void; children: ComponentChildren }) => (
  <button type="button" class="chip" aria-pressed={props.pressed} onClick={props.onClick}>
    {props.children}
  </button>
);

export const Section = ({ title, children }: { title: string; children: ComponentChildren }) => (
  <section>
    <h2>{title}</h2>
    <div class="card">{children}</div>
  </section>
);

export const Note = ({ tone = "warn", children }: { tone?: Tone; children: ComponentChildren }) => (
  <p class={`note ${tone}`}>{children}</p>
);

/** A definition list that omits empty values. */
export const Fields = ({ fields }: { fields: Record<string, ComponentChildren> }) => (
  <dl class="fields">
    {Object.entries(fields)
      .filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value))
      .map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
  </dl>
);

const CODE_SPAN = /`([^`\n]+)`/g;

export const stripBackticks = (text: string): string => text.replace(CODE_SPAN, "$1");

/** Plain text, with backtick spans rendered as code. */
export function InlineText({ text, query = "" }: { text: string; query?: string }) {
  // A match may cross the boundary of a code span.
  if (query && createMatcher(query)(stripBackticks(text)))
    return <HighlightedMatches text={stripBackticks(text)} query={query} />;
  return <>{text.split(CODE_SPAN).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</>;
}

/** Makes control and format characters visible, since they can hide or reorder code. */
export const escapeInvisible = (text: string): string =>
  text.replace(/(?!\t)[\p{Cc}\p{Cf}]/gu, (character) => `‹U+${character.codePointAt(0)?.toString(16).toUpperCase()}›`);

export const UndetectedDescription = ({ change }: { change: UndetectedChange }) => (
  <>
    {describeUndetectedChange(change, (code) => (
      <code>{escapeInvisible(code)}</code>
    ))}
  </>
);

export const isHttpUrl = (href: string): boolean => /^https?:\/\//i.test(href);

export function PullRequest({ record, query }: { record: PullRequestRecord; query?: string }) {
  const { url, repository, state, ci } = record;
  const tone = state === "merged" ? "good" : ci === "failing" ? "bad" : "plain";
  const href = isHttpUrl(url) ? url : undefined;
  return (
    <a class={`tag pull-request ${tone}`} href={href} title={repository} target="_blank" rel="noopener noreferrer">
      <HighlightedMatches text={formatPullRequestLabel(record)} query={query} />
    </a>
  );
}
