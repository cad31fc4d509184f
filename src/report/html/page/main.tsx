import { render } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { formatCount } from "../../../lib/text.ts";
import { isBlockComplete, type Overview, type OverviewRow, readOverview } from "./blocks.ts";
import { Note } from "./components.tsx";
import { getVisibleRows, OverviewPage } from "./overview.tsx";
import { buildLink, buildUnfilteredLink, getParam, type Route, useRoute, useToggle } from "./route.ts";
import { getActiveFilter, sortRows } from "./rows.ts";
import { restoreScrollPosition, restoreSearchPosition } from "./scroll.ts";
import { onShortcut } from "./shortcuts.ts";
import { TaskPage } from "./task.tsx";

function App({ overview }: { overview: Overview }) {
  const { rows } = overview;
  const route = useRoute();
  const row = !route.id && rows.length === 1 ? rows[0] : rows.find(({ id }) => id === route.id);
  useLayoutEffect(() => {
    document.title = row ? `${row.id} · runner report` : "runner report";
    applyScrollAndFocus(route, rows);
  }, [route]);
  return (
    <>
      <header class="top">
        <nav aria-label="Report">
          <a class="brand" href={buildLink()} data-key="Escape">
            runner
          </a>
          {row && rows.length > 1 ? <TaskNavigation row={row} rows={rows} /> : <span class="crumb">Report</span>}
          <ThemeButton />
        </nav>
      </header>
      <TruncationNote rows={rows} />
      {row &&
        (row.hasData ? <TaskPage key={row.index} row={row} overview={overview} /> : <TaskDataMissing row={row} />)}
      {!row && (route.id ? <TaskNotFound id={route.id} /> : <OverviewPage overview={overview} />)}
      <ShortcutHelp />
    </>
  );
}

/** Sets scroll and focus once per navigation, and keeps the position of a search that was cleared. */
function applyScrollAndFocus({ id, anchor, navigation, searchPosition }: Route, rows: OverviewRow[]) {
  if (searchPosition) restoreSearchPosition(searchPosition);
  if (!navigation) return;
  const { from, scroll } = navigation;
  const previousRow = rows.find((row) => row.id === from?.id);
  const target = document.getElementById(id ? `at-${anchor}` : `row-${previousRow?.index}`);
  const isNewPage = from && from.id !== id;
  if (scroll) restoreScrollPosition(scroll);
  else if (target) {
    const detailsElement = target.closest("details");
    if (detailsElement) detailsElement.open = true;
    // A file's heading is sticky, so scroll to its container instead.
    (detailsElement ?? target).scrollIntoView({ block: id ? "start" : "center" });
  } else scrollTo(0, 0);
  (target ?? (isNewPage ? document.querySelector("h1") : null))?.focus({ preventScroll: true });
}

/** Previous and Next follow the filtered overview, or all tasks if the filter excludes `row`. */
function TaskNavigation({ row, rows }: { row: OverviewRow; rows: OverviewRow[] }) {
  const visibleRows = getVisibleRows(rows);
  const isListed = visibleRows.includes(row);
  const list = isListed ? visibleRows : sortRows(rows);
  const filterLabel = isListed
    ? `${getActiveFilter(rows).label.toLowerCase()}${getParam("q") && `, “${getParam("q")}”`}`
    : "all";
  const index = list.indexOf(row);
  const getLinkProps = (other: OverviewRow | undefined) => {
    if (!other) return { role: "link", "aria-disabled": true } as const;
    return { href: isListed ? buildLink(other.id) : buildUnfilteredLink(other.id), title: other.id };
  };
  return (
    <>
      <span class="crumb">
        <a href={isListed ? buildLink() : buildUnfilteredLink()}>Tasks: {filterLabel}</a>
      </span>
      <span class="position">
        {index + 1} of {list.length}
      </span>
      <a class="button" data-key="p" {...getLinkProps(list[index - 1])}>
        ‹ <span>Previous</span>
      </a>
      <a class="button" data-key="n" {...getLinkProps(list[index + 1])}>
        <span>Next</span> ›
      </a>
    </>
  );
}

const TaskNotFound = ({ id }: { id: string }) => (
  <main>
    <h1 tabIndex={-1}>No such task</h1>
    <p class="facts">
      This report has no task called <code>{id}</code>. <a href={buildUnfilteredLink()}>Show all tasks</a>
    </p>
  </main>
);

const TaskDataMissing = ({ row }: { row: OverviewRow }) => (
  <main>
    <h1 tabIndex={-1}>{row.id}</h1>
    <p class="facts">The file ends before this task's details.</p>
  </main>
);

function TruncationNote({ rows }: { rows: OverviewRow[] }) {
  const missingCount = rows.filter(({ hasData }) => !hasData).length;
  if (missingCount === 0) return null;
  return (
    <div role="alert">
      <Note tone="bad">
        This file is truncated, and lacks the details of {formatCount(missingCount, "task")}. Get another copy, or
        rebuild it from the output directory with <code>runner report</code>.
      </Note>
    </div>
  );
}

function ThemeButton() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const [isDark, setDark] = useToggle("dark", prefersDark);
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = isDark === prefersDark ? "" : isDark ? "dark" : "light";
  }, [isDark, prefersDark]);
  return (
    <button class="button" type="button" onClick={() => setDark(!isDark)} aria-label="Switch between light and dark">
      ◐
    </button>
  );
}

const SHORTCUTS = {
  "/": "search",
  "j k": "down, up",
  "r c t": "result, changes, timeline",
  "n p": "next, previous task",
  Esc: "list",
};

/** Speech input can trigger single-key shortcuts by accident, so they can be disabled. */
function ShortcutHelp() {
  const [isEnabled, setEnabled] = useToggle("keys", true);
  useLayoutEffect(() => {
    if (isEnabled) addEventListener("keydown", onShortcut);
    return () => removeEventListener("keydown", onShortcut);
  }, [isEnabled]);
  return (
    <footer>
      {isEnabled &&
        Object.entries(SHORTCUTS).map(([keys, action]) => (
          <span key={keys}>
            {keys.split(" ").map((key) => (
              <kbd key={key}>{key}</kbd>
            ))}
            {action}
          </span>
        ))}
      <button class="button" type="button" onClick={() => setEnabled(!isEnabled)}>
        Turn shortcuts {isEnabled ? "off" : "on"}
      </button>
    </footer>
  );
}

addEventListener("DOMContentLoaded", () => {
  // The fallback message stays if there is nothing to render.
  if (!isBlockComplete("overview")) return;
  const root = document.body.insertBefore(document.createElement("div"), document.body.firstChild);
  render(<App overview={readOverview()} />, root);
  document.getElementById("fallback")?.remove();
});
