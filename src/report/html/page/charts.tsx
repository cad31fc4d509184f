import { formatDollars, formatTokenCount } from "../../format.ts";
import type { TimelineStage } from "../timeline.ts";
import { buildLink } from "./route.ts";

interface Bar {
  step: TimelineStage["label"];
  isAudit: boolean | undefined;
  value: number;
  /** The cached portion of `value`, drawn in a lighter color. */
  cachedValue: number;
}

const MAX_BARS = 100;

export function Charts({ id, stages }: { id: string; stages: TimelineStage[] }) {
  const steps = stages.filter(({ label }) => typeof label === "number");
  const contextBars = steps.flatMap(({ label: step, isAudit, response }) =>
    response?.usage
      ? [{ step, isAudit, value: response.usage.input_tokens, cachedValue: response.usage.cached_input_tokens }]
      : [],
  );
  const costBars = steps.flatMap(({ label: step, isAudit, response }) =>
    response?.cost ? [{ step, isAudit, value: response.cost, cachedValue: 0 }] : [],
  );
  return (
    <div class="charts">
      <Chart id={id} title="Context size per step" legend="cached" bars={contextBars} format={formatTokenCount} />
      <Chart id={id} title="Cost per step" bars={costBars} format={formatDollars} />
    </div>
  );
}

function Chart(props: { id: string; title: string; legend?: string; bars: Bar[]; format(value: number): string }) {
  const { id, title, legend, bars, format } = props;
  if (bars.length === 0) return null;
  const peak = findMaxBar(bars).value;
  // Above `MAX_BARS` steps, each bar shows the maximum of several steps.
  const stepsPerBar = Math.ceil(bars.length / MAX_BARS);
  const visibleBars = Array.from({ length: Math.ceil(bars.length / stepsPerBar) }, (_, index) =>
    findMaxBar(bars.slice(index * stepsPerBar, (index + 1) * stepsPerBar)),
  );
  const getHeightStyle = (part: number, total: number) => ({ height: `${(100 * part) / (total || 1)}%` });
  return (
    <figure class="chart card">
      <figcaption>
        <b>{title}</b> {legend && <span class="legend">{legend}</span>}{" "}
        {visibleBars.some(({ isAudit }) => isAudit) && <span class="legend audit">audit</span>}{" "}
        <span>peak {format(peak)}</span>
      </figcaption>
      {/* The stages below have the same values and links, for keyboard and screen reader users. */}
      <div class="bars" aria-hidden="true">
        {visibleBars.map(({ step, isAudit, value, cachedValue }) => (
          <a
            key={step}
            class={isAudit ? "audit" : undefined}
            href={buildLink(id, "timeline", `${step}`)}
            title={`Step ${step}${isAudit ? " (audit)" : ""}: ${format(value)}${cachedValue ? `, ${format(cachedValue)} ${legend}` : ""}`}
            tabIndex={-1}
          >
            <span style={getHeightStyle(value, peak)}>
              <span style={getHeightStyle(cachedValue, value)} />
            </span>
          </a>
        ))}
      </div>
      <div class="axis">
        <span>step {bars[0]?.step}</span> <span>{bars.at(-1)?.step}</span>
      </div>
    </figure>
  );
}

const findMaxBar = (bars: Bar[]) => bars.reduce((maxBar, bar) => (bar.value > maxBar.value ? bar : maxBar));
