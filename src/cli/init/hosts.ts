// Discovers the hosts that setup needs.

import type { Env } from "../../lib/env.ts";
import { executeSettings, type TrialOptions } from "./execute-settings.ts";
import type { Plan } from "./plan.ts";
import { findCaptures } from "./project-files.ts";
import { buildSettings, listMirrors, listRegistries } from "./settings.ts";

/** A registry may redirect to another host, which is discovered only after the first host is allowed. */
const MAX_PROBE_ATTEMPTS = 4;

export const isWildcard = (host: string): boolean => host.includes("*");

/** Returns the hosts found without running a command. IP addresses and localhost from the repository are excluded. */
export function listStaticHosts(plan: Plan, allowedHosts: string[], env: Env): string[] {
  const locked = listRegistries(plan).flatMap(({ lockedHosts }) => lockedHosts ?? []);
  const hosts = [
    ...listMirrors(plan, env).flatMap(({ url }) => parseHosts(url)),
    ...locked.filter((host) => /\.(?!localhost$)[a-z][\w-]*$/i.test(host)),
    ...allowedHosts.filter((host) => !isWildcard(host)),
  ];
  return [...new Set(hosts.map((host) => host.toLowerCase()))];
}

const parseHosts = (urls: string) =>
  findCaptures(urls, /:\/\/(?:[^\s/]*@)?([\w-]+(?:\.[\w-]+)+|localhost)(?=[\s/:,|]|$)/g);

/** `probedHosts` caches the hosts by probe script. */
export async function discoverHosts(
  plan: Plan,
  probedHosts: Map<string, string[]>,
  options: TrialOptions,
): Promise<string[]> {
  const staticHosts = listStaticHosts(plan, options.allowedHosts, options.env);
  const scripts = listRegistries(plan).flatMap(({ probeScript }) => probeScript ?? []);
  for (const script of scripts)
    if (!probedHosts.has(script)) probedHosts.set(script, await probeRegistryHosts(script, plan, staticHosts, options));
  return [...new Set([...staticHosts, ...scripts.flatMap((script) => probedHosts.get(script) ?? [])])];
}

/** Hosts that the proxy refuses here are allowed without confirmation, because only the user's tool requested them. */
async function probeRegistryHosts(
  script: string,
  plan: Plan,
  staticHosts: string[],
  options: TrialOptions,
): Promise<string[]> {
  const mirrorCommands = listMirrors(plan, options.env).flatMap(({ command, isSecret }) =>
    command && !isSecret ? command : [],
  );
  const run = [...mirrorCommands, `cd "$(mktemp -d)"\n(${script}) 2>/dev/null || true`];
  const hosts = new Set<string>();
  for (let attempt = 0; attempt < MAX_PROBE_ATTEMPTS; attempt++) {
    const { setup } = buildSettings(plan, [...new Set([...staticHosts, ...hosts])], options.env);
    const settings = { setup: setup && { ...setup, run }, sandbox: { env: [], services: undefined }, checks: [] };
    const result = await executeSettings(settings, plan, options);
    for (const host of [
      ...result.allowedHosts,
      ...result.refusedHosts,
      ...parseHosts(result.setup.at(-1)?.output ?? ""),
    ])
      hosts.add(host);
    if (result.refusedHosts.length === 0) break;
  }
  return [...hosts];
}
