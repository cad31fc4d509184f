import { formatCount } from "../../../lib/text.ts";
import type { TranscriptEntry } from "../../entries.ts";
import { formatDollars, formatDuration, formatTokenCount } from "../../format.ts";
import type { TimelineStage } from "../timeline.ts";
import { Charts } from "./charts.tsx";
import { Chip, Note } from "./components.tsx";
import { EntryView, getSearchableTexts, PROSE_KINDS } from "./entry.tsx";
import { IncrementalList } from "./incremental-list.tsx";
import { buildLink, getParam, getRoute, setParam, useToggle } from "./route.ts";
import { createMatcher, SearchBox } from "./search.tsx";

const FILTERS: Record<string, (entry: TranscriptEntry) => boolean> = {
  All: () => true,
  Commands: ({ kind }) => kind === "command" || kind === "check" || kind === "tool",
  Edits: ({ kind }) => kind === "edit",
  Text: ({ kind }) => PROSE_KINDS.includes(kind),
  Policy: ({ kind }) => kind === "policy",
  Trouble: ({ tone }) => tone === "bad" || tone === "warn",
};

export function Timeline({ id, stages }: { id: string; stages: TimelineStage[] }) {
  const query = getParam("find");
  const filter = Object.hasOwn(FILTERS, getParam("kind")) ? getParam("kind") : "All";
  const [expanded, setExpanded] = useToggle("output", false);
  const matches = createMatcher(query);
  const isVisible = (entry: TranscriptEntry) =>
    Boolean(FILTERS[filter]?.(entry)) && matches(...getSearchableTexts(entry));
  const visibleStages = filter === "All" && !query ? stages : stages.filter(({ entries }) => entries.some(isVisible));
  const entries = stages.flatMap((stage) => stage.entries);
  const truncatedCount = entries.filter(({ isTruncated }) => isTruncated).length;
  return (
    <>
      <Charts id={id} stages={stages} />
      <div class="tools stays">
        {Object.keys(FILTERS).map((name) => (
          <Chip key={name} pressed={filter === name} onClick={() => setParam("kind", name === "All" ? "" : name)}>
            {name}
          </Chip>
        ))}
        <SearchBox label="Search the timeline" name="find" />
        <Chip pressed={expanded} onClick={() => setExpanded(!expanded)}>
          Show output
        </Chip>
      </div>
      <div role="status">
        {query && (
          <p class="facts">
            Found in {entries.filter(isVisible).length} of {entries.length} entries.
          </p>
        )}
        {query && truncatedCount > 0 && (
          <Note>
            This search is partial: the page holds only a part of {formatCount(truncatedCount, "long text")}.
            transcript.jsonl has the rest.
          </Note>
        )}
      </div>
      <IncrementalList
        key={`${filter} ${query} ${expanded}`}
        items={visibleStages}
        getWeight={() => 1 / 50}
        isSearchTarget={({ anchor }, { key }) => key.startsWith(`${id}/${anchor}/`)}
      >
        {(stage) => <StageView key={stage.anchor} {...{ id, stage, query, expanded, isVisible }} />}
      </IncrementalList>
      {visibleStages.length === 0 && (
        <p class="empty card">{stages.length ? "Nothing matches." : "Nothing happened."}</p>
      )}
    </>
  );
}

interface StageProps {
  id: string;
  stage: TimelineStage;
  query: string;
  expanded: boolean;
  isVisible(entry: TranscriptEntry): boolean;
}

function StageView({ id, stage, query, expanded, isVisible }: StageProps) {
  const { label, offsetMs, response, entries, anchor } = stage;
  const isLinked = anchor === getRoute().anchor;
  const labels = [
    response?.usage &&
      `${formatTokenCount(response.usage.input_tokens)} in, ${formatTokenCount(response.usage.output_tokens)} out`,
    response?.cost && formatDollars(response.cost),
    offsetMs && `at ${formatDuration(offsetMs)}`,
  ];
  const isOpen = (entry: TranscriptEntry) => expanded || isLinked || (query !== "" && createMatcher(query)(entry.body));
  return (
    <section class={isLinked ? "stage linked" : "stage"}>
      <h2>
        <a id={`at-${anchor}`} class="step-link" href={buildLink(id, "timeline", anchor)} data-stop>
          {typeof label === "number" ? `Step ${label}` : label}
          {stage.isAudit && ": audit"}
        </a>
        <span title={response && `${response.model} replied in ${formatDuration(response.duration_ms)}`}>
          {labels.filter(Boolean).join(" · ")}
        </span>
      </h2>
      <div class="card">
        {entries.map(
          (entry, index) =>
            isVisible(entry) && (
              <EntryView
                key={index}
                toggleKey={`${id}/${anchor}/${index} ${expanded} `}
                entry={entry}
                query={query}
                open={isOpen(entry)}
              />
            ),
        )}
      </div>
    </section>
  );
}
