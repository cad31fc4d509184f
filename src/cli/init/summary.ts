// Describes a plan, for the terminal and for the comments in runner.yaml.

import path from "node:path";
import { toSingleLine } from "../../lib/text.ts";
import { mayRejectPatch } from "./exclusion-reasons.ts";
import type { Plan } from "./plan.ts";
import { listServices, type TaskSettings } from "./settings.ts";
import type { Exclusion } from "./translate.ts";

const MAX_LABEL_LENGTH = 100;
const MAX_SHORT_LABEL_LENGTH = 40;

/** Returns a command on one line. */
export const formatLabel = (command: string): string => toSingleLine(command.trim().replaceAll("\n", "; "));

export function formatPlan(plan: Plan, { setup, checks }: TaskSettings): string[] {
  return [
    ...(setup?.run ?? []).map((command) => `Setup    ${formatLabel(command)}`),
    ...listServices(plan).map(({ name, ports }) => `Service  ${toSingleLine(name)}, on port ${ports.join(", ")}`),
    ...checks.map((command, index) => {
      const job = plan.checks[index]?.job;
      return `Check    ${formatLabel(command)}${job ? `  (${formatSource(job)})` : ""}`;
    }),
  ];
}

const formatSource = ({ file, name }: Exclusion["job"]) =>
  toSingleLine([path.basename(file), name].filter(Boolean).join(": "));

function truncateLabel(label: string, maxLength: number): string {
  const text = formatLabel(label);
  return text.length > maxLength ? `${text.slice(0, maxLength)}...` : text;
}

/** Groups `exclusions` by the text of their reason. A step that several jobs have is listed once. */
const groupByReason = (exclusions: Exclusion[]) =>
  [...Map.groupBy(exclusions, ({ reason }) => toSingleLine(reason.text))].map(([text, group]) => {
    const byLabel = Map.groupBy(group, ({ job, label }) => label || formatSource(job));
    return { text, group: [...byLabel.values()].flatMap((duplicates) => duplicates.slice(0, 1)) };
  });

function formatUncheckedSteps(exclusions: Exclusion[]): string[] {
  const lines = groupByReason(exclusions).flatMap(({ text, group }) => [
    `  ${text}`,
    ...group.map(({ job, label }) =>
      label ? `    - ${truncateLabel(label, MAX_LABEL_LENGTH)}  (${formatSource(job)})` : `    - ${formatSource(job)}`,
    ),
  ]);
  return lines.length > 0 ? ["Left out, although CI can reject a verified patch for them:", ...lines] : [];
}

function formatHarmlessSteps(exclusions: Exclusion[]): string[] {
  const lines = groupByReason(exclusions).map(({ text, group }) => {
    const names = group.map(({ job, label }) =>
      label ? `\`${truncateLabel(label, MAX_SHORT_LABEL_LENGTH)}\`` : formatSource(job),
    );
    return `  ${text}: ${names.join(", ")}`;
  });
  return lines.length > 0 ? ["Left out, because they add no check:", ...lines] : [];
}

/** Lists the steps that can reject a patch first. Among those, the trial's findings precede the static ones. */
export const formatExclusions = ({ exclusions }: Plan): string[] => [
  ...formatUncheckedSteps(exclusions.filter(({ reason }) => mayRejectPatch(reason))),
  ...formatHarmlessSteps(exclusions.filter(({ reason }) => reason.impact === "harmless")),
];
