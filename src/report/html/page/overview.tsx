import { formatCount } from "../../../lib/text.ts";
import { truncateWithEllipsis } from "../../../lib/truncate.ts";
import { formatPullRequestLabel } from "../../entries.ts";
import { formatIdentifier, type Tone } from "../../format.ts";
import type { Overview, OverviewRow } from "./blocks.ts";
import {
  Chip,
  escapeInvisible,
  InlineText,
  LineCounts,
  PullRequest,
  StatusBadge,
  stripBackticks,
  Tag,
  UnknownValue,
} from "./components.tsx";
import { IncrementalList } from "./incremental-list.tsx";
import { Metrics } from "./metrics.tsx";
import { buildLink, getParam, setParam } from "./route.ts";
import {
  ALL_FILTER,
  COLUMNS,
  didNotPass,
  FILTERS,
  formatRowMetrics,
  getActiveFilter,
  getActiveSort,
  getRowTags,
  getRowTone,
  type RowFilter,
  sortRows,
} from "./rows.ts";
import { createMatcher, HighlightedMatches, SearchBox, toSearchPattern } from "./search.tsx";

const TONES: Tone[] = ["bad", "warn", "good", "plain"];

const MAX_MATCH_CONTEXT = 80;

/** Returns the changed paths and findings that match. A row displays those only during a search. */
const findDetailMatches = ({ paths, findings }: OverviewRow, matches: (text: string) => boolean) => [
  ...paths.filter((path) => matches(path)).map((text) => ({ label: "Changes", text })),
  ...findings.filter((finding) => matches(finding)).map((text) => ({ label: "Finding", text })),
];

/** Returns the rows that match the search query. */
function searchRows(rows: OverviewRow[]): OverviewRow[] {
  if (!getParam("q")) return rows;
  const matches = createMatcher(getParam("q"));
  return rows.filter(
    (row) =>
      matches(
        row.id,
        formatIdentifier(row.status),
        stripBackticks(row.detail),
        // Also match the exact reason code from result.json.
        row.reason === getParam("q") ? row.reason : "",
        row.pull_request && formatPullRequestLabel(row.pull_request),
        ...getRowTags(row).map(({ text }) => text),
        ...Object.values(formatRowMetrics(row)),
      ) || findDetailMatches(row, matches).length > 0,
  );
}

/** Returns the overview's rows after search, filter and sort. */
export const getVisibleRows = (rows: OverviewRow[]): OverviewRow[] =>
  sortRows(searchRows(rows).filter(getActiveFilter(rows).matches));

export function OverviewPage({ overview: { rows, totals } }: { overview: Overview }) {
  const failedCount = rows.filter(didNotPass).length;
  const taskCountLabel = formatCount(rows.length, "task");
  const labels = [
    `Exit code ${totals.exit_code}`,
    totals.replayed > 0 && "the model's replies were replayed from a recording",
  ];
  const [matchingRows, visibleRows, activeFilter] = [searchRows(rows), getVisibleRows(rows), getActiveFilter(rows)];
  const hiddenCount = matchingRows.length - visibleRows.length;
  const renderFilterChip = (filter: RowFilter) =>
    (filter === activeFilter || rows.some(filter.matches)) && (
      <Chip key={filter.name} pressed={filter === activeFilter} onClick={() => setParam("show", filter.name)}>
        {filter.tone && <i class={`dot ${filter.tone}`} />} {filter.label}{" "}
        <b>{matchingRows.filter(filter.matches).length}</b>
      </Chip>
    );
  return (
    <main>
      <h1 tabIndex={-1}>
        {failedCount ? `${failedCount} of ${taskCountLabel} did not pass` : `${taskCountLabel}, no failures`}
      </h1>
      <p class="facts">{labels.filter(Boolean).join(" · ")}</p>
      <div class="shares">
        {TONES.map((tone) => {
          const count = rows.filter((row) => getRowTone(row) === tone).length;
          return count > 0 && <span key={tone} class={tone} style={{ flexGrow: count }} />;
        })}
      </div>
      <Metrics rows={rows} replacedRuns={totals.replaced_runs} />
      <div class="tools">
        {FILTERS.filter(({ tone }) => !tone).map(renderFilterChip)}
        <SearchBox label="Search tasks, paths and findings" name="q" />
      </div>
      <div class="tools statuses">{FILTERS.filter(({ tone }) => tone).map(renderFilterChip)}</div>
      <div class="card">
        <table class="tasks">
          <thead>
            <tr>
              {Object.keys(COLUMNS).map((name) => (
                <ColumnHeader key={name} name={name} />
              ))}
            </tr>
          </thead>
          <tbody>
            <IncrementalList
              key={buildLink()}
              items={visibleRows}
              getWeight={() => 1 / 100}
              isSearchTarget={(row, { key }) => getRowId(row) === key}
            >
              {(row) => <TaskRow key={row.index} row={row} query={getParam("q")} />}
            </IncrementalList>
          </tbody>
        </table>
        <p class="empty" role="status">
          {formatCount(visibleRows.length, "task")} listed.{" "}
          {hiddenCount > 0 && (
            <button type="button" class="button" onClick={() => setParam("show", ALL_FILTER.name)}>
              Show the other {hiddenCount}
              {getParam("q") && " that the search finds"}
            </button>
          )}
        </p>
      </div>
    </main>
  );
}

function ColumnHeader({ name }: { name: string }) {
  const { column, isDescending } = getActiveSort();
  const willDescend = name === column ? !isDescending : name !== "Status" && name !== "Task";
  return (
    <th aria-sort={name === column ? (isDescending ? "descending" : "ascending") : undefined}>
      <button type="button" onClick={() => setParam("sort", willDescend ? `-${name}` : name)}>
        {name}
      </button>
    </th>
  );
}

export const RowTags = ({ row, query }: { row: OverviewRow; query?: string }) => (
  <>
    {getRowTags(row).map(({ text, tone }) => (
      <Tag key={text} tone={tone}>
        <HighlightedMatches text={text} query={query} />
      </Tag>
    ))}
    {row.pull_request && <PullRequest record={row.pull_request} query={query} />}
  </>
);

function DetailMatch({ row, query }: { row: OverviewRow; query: string }) {
  const [match, ...otherMatches] = findDetailMatches(row, createMatcher(query));
  if (!match) return null;
  const offset = match.text.search(toSearchPattern(query));
  const start = Math.max(0, offset - MAX_MATCH_CONTEXT);
  const excerpt = truncateWithEllipsis(match.text.slice(start), offset - start + query.length + MAX_MATCH_CONTEXT);
  return (
    <p class="match">
      <b>{match.label}:</b> {start > 0 && "…"}
      <HighlightedMatches text={escapeInvisible(excerpt)} query={query} />
      {otherMatches.length > 0 && ` (and ${otherMatches.length} more)`}
    </p>
  );
}

const getRowId = ({ index }: OverviewRow) => `row-${index}`;

const TaskRow = ({ row, query }: { row: OverviewRow; query: string }) => (
  <tr data-position={getRowId(row)}>
    <td>
      <StatusBadge row={row} query={query} />
    </td>
    <td>
      <div class="tags">
        <a class="task-link" id={getRowId(row)} href={buildLink(row.id)} data-stop>
          <HighlightedMatches text={row.id} query={query} />
        </a>
        <RowTags row={row} query={query} />
      </div>
      <p>
        <InlineText text={row.detail} query={query} />
      </p>
      {query && <DetailMatch row={row} query={query} />}
    </td>
    <td>{row.changes?.files ? <LineCounts {...row.changes} /> : null}</td>
    {Object.entries(formatRowMetrics(row)).map(([name, text]) => (
      <td key={name} data-name={name}>
        {text ? <HighlightedMatches text={text} query={query} /> : <UnknownValue />}
      </td>
    ))}
  </tr>
);
