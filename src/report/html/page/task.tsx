import { useMemo } from "preact/hooks";
import { formatCount } from "../../../lib/text.ts";
import type { TaskData } from "../types.ts";
import { type Overview, type OverviewRow, readTaskData } from "./blocks.ts";
import { InlineText, Note, StatusBadge, Tag } from "./components.tsx";
import { Metrics } from "./metrics.tsx";
import { RowTags } from "./overview.tsx";
import { Result } from "./result.tsx";
import { buildLink, getFileAnchor, getRoute, type Route } from "./route.ts";
import { getRowTone } from "./rows.ts";
import { Timeline } from "./timeline.tsx";

export function TaskPage({ row, overview: { rows, totals } }: { row: OverviewRow; overview: Overview }) {
  const data = useMemo(() => readTaskData(row), [row]);
  const { result, files } = data;
  const { id, started_at } = result;
  // A report with one task has no overview to show this on.
  const replacedRuns = rows.length === 1 ? totals.replaced_runs : undefined;
  const route = getRoute();
  const isTimelineTab = route.tab === "timeline";
  const labels = [
    result.model,
    data.repository,
    describeBaseline(result),
    started_at && new Date(started_at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
  ];
  return (
    <main>
      {!isValidRoute(route, data) && (
        <Note>
          This task has no <code>{[route.tab, route.anchor].filter(Boolean).join("/")}</code>.
        </Note>
      )}
      <h1 tabIndex={-1}>
        {id} <StatusBadge row={row} />
      </h1>
      <p class="facts">{labels.filter(Boolean).join(" · ")}</p>
      <div class={`verdict ${getRowTone(row)}`}>
        <p>
          <InlineText text={result.detail} />
        </p>
        <div class="tags">
          <RowTags row={row} />
          <Tag>exit code {result.exit_code}</Tag>
        </div>
      </div>
      {!result.verify && <Metrics rows={[row]} replacedRuns={replacedRuns} />}
      <nav class="tabs" aria-label="Task">
        <a href={buildLink(id)} data-key="r" aria-current={isTimelineTab ? undefined : "page"}>
          Result
        </a>
        <a href={buildLink(id, "timeline")} data-key="t" aria-current={isTimelineTab ? "page" : undefined}>
          Timeline
        </a>
        {files?.length ? (
          <a class="jump" href={buildLink(id, "result", "changes")} data-key="c">
            {formatCount(files.length, "file")} changed ↓
          </a>
        ) : null}
      </nav>
      {isTimelineTab ? <Timeline id={id} stages={data.stages} /> : <Result row={row} rows={rows} data={data} />}
    </main>
  );
}

/** Describes the baseline: the commit, plus uncommitted changes, a merged base and dependency patches. */
function describeBaseline({ start, needs, merge }: TaskData["result"]): string {
  return [
    start?.head && `${start.branch ?? "commit"} ${start.head.slice(0, 8)}`,
    start?.uncommitted && "uncommitted changes",
    merge && "the merged base",
    needs?.length && `the patch of ${needs.length > 1 ? `each of ${needs.length} tasks` : needs[0]?.id}`,
  ]
    .filter(Boolean)
    .join(" + ");
}

function isValidRoute({ tab, anchor }: Route, { stages, files = [] }: TaskData): boolean {
  if (tab === "timeline") return !anchor || stages.some((stage) => stage.anchor === anchor);
  const anchors = ["", "changes", ...files.map(({ path }) => getFileAnchor(path))];
  return (tab === "" || tab === "result") && anchors.includes(anchor);
}
