// Identifies a finding across runs, so that `publish.issues` opens one issue for it.

import { computeSha256 } from "../lib/hash.ts";
import type { ProposedIssue } from "../transcript/events.ts";

/** The most findings of one task's run. */
export const MAX_FINDING_COUNT = 200;
/** The most source lines that identify a finding. */
const MAX_HASHED_LINES = 5;

export interface FindingIdentity {
  path: string | undefined;
  line: number | undefined;
  /** Hashes of the finding's key and titles. */
  nameHashes: string[];
  /** See `hashSourceLines`. */
  lineHashes: string[];
}

/** A finding that has an issue, open or closed. */
export interface FiledFinding extends FindingIdentity {
  number: number;
  title: string;
  key: string | undefined;
  isOpen: boolean;
}

/** Ignores case and punctuation. */
export const hashFindingName = (name: string): string =>
  computeSha256((name.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [name]).join(" "), 12);

export const identifyFinding = ({ title, key, path, line, line_hashes = [] }: ProposedIssue): FindingIdentity => ({
  path,
  line,
  nameHashes: [title, key ?? ""].filter(Boolean).map(hashFindingName),
  lineHashes: line_hashes.slice(0, MAX_HASHED_LINES),
});

/**
 * Hashes the lines from `line` to `endLine` of `source`. A hash covers the line's text without whitespace, and the
 * count of identical lines above it, so it stays the same when the line moves. Lines of only punctuation have none.
 */
export function hashSourceLines(source: string, line: number, endLine = line): string[] {
  const lines = source.split("\n", Math.min(Math.max(line, endLine), line + MAX_HASHED_LINES - 1));
  const texts = lines.map((text) => text.replace(/\s+/g, ""));
  return texts.slice(line - 1).flatMap((text, offset) => {
    if (!/[\p{L}\p{N}]/u.test(text)) return [];
    const occurrenceCount = texts.slice(0, line + offset).filter((other) => other === text).length;
    return computeSha256(`${occurrenceCount} ${text}`, 12);
  });
}

const hasCommonHash = (a: string[], b: string[]) => a.some((hash) => b.includes(hash));

const hasSameName = (a: FindingIdentity, b: FindingIdentity) =>
  (a.path === b.path || !a.path || !b.path) && hasCommonHash(a.nameHashes, b.nameHashes);

const hasSameCode = (a: FindingIdentity, b: FindingIdentity) =>
  a.path === b.path && hasCommonHash(a.lineHashes, b.lineHashes);

/** Whether two findings of one run are the same. Two defects on one line, or one defect on two lines, are not. */
export const isRepeatedFinding = (a: FindingIdentity, b: FindingIdentity): boolean =>
  hasSameName(a, b) && (a.line === b.line || hasSameCode(a, b));

export const formatAlreadyFiled = (title: string, issueNumber: number): string =>
  `${JSON.stringify(title)} is already filed as #${issueNumber}.`;

const listHashes = ({ nameHashes, lineHashes }: FindingIdentity) => [...nameHashes, ...lineHashes];

/** The findings that are already known, by their hashes. */
export class FindingIndex<Entry extends FindingIdentity> {
  readonly #byHash = new Map<string, Entry[]>();

  constructor(findings: readonly Entry[]) {
    for (const finding of findings) this.add(finding);
  }

  add(finding: Entry): void {
    for (const hash of listHashes(finding)) {
      if (!this.#byHash.get(hash)?.push(finding)) this.#byHash.set(hash, [finding]);
    }
  }

  /**
   * Pairs the distinct `findings` of one run with known ones, best match first. The same code is enough, since models
   * reword findings. So is the same name, since code is edited.
   */
  matchFindings<Finding extends FindingIdentity>(findings: readonly Finding[]): Map<Finding, Entry> {
    const matches = new Map<Finding, Entry>();
    const matched = new Set<Entry>();
    for (const isSame of [isRepeatedFinding, hasSameCode, hasSameName]) {
      for (const finding of findings.filter((candidate) => !matches.has(candidate))) {
        const candidates = listHashes(finding).flatMap((hash) => this.#byHash.get(hash) ?? []);
        const match = candidates.find((entry) => !matched.has(entry) && isSame(entry, finding));
        if (!match) continue;
        matches.set(finding, match);
        matched.add(match);
      }
    }
    return matches;
  }
}
