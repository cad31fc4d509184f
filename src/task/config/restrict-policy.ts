// Intersects the policy of a `--config` file with that of the repository's runner.yaml.

import { getStricterMode, isHostCovered, isPathCovered } from "../policy.ts";
import type { TaskLimits } from "../task.ts";
import type { Policy } from "./config.ts";

/** From the least to the most permissive. */
const APPROVAL_ORDER: Policy["approval"][] = ["untrusted", "never", "on-request"];

/** Returns what both policies allow. `ceiling` may come from an untrusted repository, so it can never widen `policy`. */
export function restrictPolicy(policy: Policy, ceiling: Policy): Policy {
  const isListed = <Item>(list: Item[], item: Item) => list.includes(item);
  const getAllowedCommands = ({ approval, commands }: Policy) => (approval === "untrusted" ? commands.allow : null);
  // With no `network` list nothing is granted on request, and the ceiling's list must not change that.
  const approval = policy.approval === "on-request" && !policy.network && ceiling.network ? "never" : policy.approval;
  return {
    approval: APPROVAL_ORDER.find((value) => value === approval || value === ceiling.approval) ?? approval,
    sandbox: getStricterMode(policy.sandbox, ceiling.sandbox),
    network: intersectLists(policy.network, ceiling.network, isHostCovered),
    commands: {
      allow:
        intersectLists(getAllowedCommands(policy), getAllowedCommands(ceiling), isCommandCovered) ??
        policy.commands.allow,
      deny: [...new Set([...policy.commands.deny, ...ceiling.commands.deny])],
    },
    env: intersectLists(policy.env, ceiling.env, isListed),
    read: intersectLists(policy.read, ceiling.read, (list, file) =>
      list.some((allowed) => isPathCovered(allowed, file)),
    ),
    services: intersectLists(policy.services, ceiling.services, isListed),
    mcpServers: intersectLists(policy.mcpServers, ceiling.mcpServers, isListed),
    limits: intersectLimits(policy.limits, ceiling.limits),
  };
}

/** A null list allows everything. */
function intersectLists<Item>(
  first: Item[] | null,
  second: Item[] | null,
  isCovered: (list: Item[], item: Item) => boolean,
): Item[] | null {
  if (!first || !second) return first ?? second;
  return [
    ...new Set([
      ...first.filter((item) => isCovered(second, item)),
      ...second.filter((item) => isCovered(first, item)),
    ]),
  ];
}

/** An allow rule covers every command that starts with its words. */
const isCommandCovered = (rules: string[], command: string) =>
  rules.some((rule) => `${command} `.startsWith(rule.endsWith("*") ? rule.slice(0, -1) : `${rule} `));

function intersectLimits(first: Partial<TaskLimits>, second: Partial<TaskLimits>): Partial<TaskLimits> {
  const limits = { ...first };
  for (const field of Object.keys(second) as (keyof TaskLimits)[]) {
    const ceiling = second[field];
    if (ceiling) limits[field] = Math.min(ceiling, first[field] ?? Infinity);
  }
  return limits;
}
