// Compares the tool versions that CI requests with those on this machine.

import type { Env } from "../../lib/env.ts";
import { ignoreError } from "../../lib/errors.ts";
import { runProcess } from "../../lib/process.ts";

const VERSION_COMMANDS = {
  node: ["node", "--version"],
  python: ["python3", "--version"],
  go: ["go", "version"],
  java: ["java", "--version"],
  rust: ["rustc", "--version"],
} as const;

export type Tool = keyof typeof VERSION_COMMANDS;
export type ToolVersions = Partial<Record<Tool, string>>;

export const isTool = (name: string): name is Tool => Object.hasOwn(VERSION_COMMANDS, name);

/** Runs each tool outside the repository, whose version files could make it download a toolchain. */
export async function readHostVersions(env: Env): Promise<ToolVersions> {
  const entries = Object.entries(VERSION_COMMANDS).map(async ([tool, [program, argument]]) => {
    const output = await runProcess(program, [argument], { env, timeout: 10_000 }).catch(ignoreError);
    return [tool, /\d+(\.\d+)*/.exec(String(output))?.[0]];
  });
  return Object.fromEntries(await Promise.all(entries));
}

const VARIANT_DISTANCE = 10_000;
/** Pre-releases, free-threaded builds and alternative implementations. */
const VARIANT = /nightly|beta|dev|\bea\b|rc|tip|canary|pypy|graal|iojs|\dt\b/;

/** Returns 0 for the same release, and more for each release between `version` and the host's. */
function computeVersionDistance(tool: Tool, version: string, hostVersions: ToolVersions): number {
  const parseRelease = (text: string) => {
    const [, major, minor] = /(\d+)(?:\.(\d+))?/.exec(text.replace(/^py3(?=\d)/, "3.")) ?? [];
    const isMajorOnly = tool === "node" || tool === "java";
    return isMajorOnly ? Number(major) : Number(major) * 200 + Number(minor);
  };
  const penalty = VARIANT.test(version) ? VARIANT_DISTANCE : 0;
  // A name such as `stable`, or `3.x`, stands for a recent release.
  if (Number.isNaN(parseRelease(version))) return penalty + (/old|msrv|min/.test(version) ? 2 : 0.5);
  // If the tool is not installed, the newest version is the nearest.
  return penalty + Math.abs((parseRelease(hostVersions[tool] ?? "") || 1000) - parseRelease(version));
}

export const computeTotalDistance = (versions: ToolVersions, hostVersions: ToolVersions): number =>
  Object.entries(versions).reduce(
    (sum, [tool, version]) => sum + (isTool(tool) ? computeVersionDistance(tool, version, hostVersions) : 0),
    0,
  );

/** Describes each tool whose release in `versions` is not this machine's, as in `java 11 (this machine has 25.0.1)`. */
export const listVersionMismatches = (versions: ToolVersions, hostVersions: ToolVersions): string[] =>
  Object.entries(versions).flatMap(([tool, version]) => {
    if (!isTool(tool) || !hostVersions[tool] || !/^v?\d/.test(version)) return [];
    const isMismatch = computeVersionDistance(tool, version, hostVersions) >= 1;
    return isMismatch ? `${tool} ${version} (this machine has ${hostVersions[tool]})` : [];
  });
