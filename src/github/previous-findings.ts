// The findings of previous reviews on a pull request, and the current state of each.
//
// A finding on a diff line has a thread, whose marker contains the review key and a hash of that line. Other
// findings and the reviewed commit are recorded in the marker of the step's comment.

import * as z from "zod";
import type { Git } from "../git/client.ts";
import { ignoreError } from "../lib/errors.ts";
import { parseJson } from "../lib/json.ts";
import type { PreviousFinding } from "../task/context.ts";
import { type Finding, SEVERITIES } from "../transcript/findings.ts";
import { type GitHubApi, getAuthenticatedLogin } from "./client.ts";
import { compareByUpdateTime, filterRunnerPosts, type GitHubPost, hashKey, parseMarker } from "./comments.ts";
import { hasWriteAccess } from "./repository.ts";
import type { Repository } from "./target.ts";
import type { ReviewThread } from "./threads.ts";

export type ThreadedFinding = Omit<PreviousFinding, "replies"> & { thread: ReviewThread };

const recordSchema = z.object({
  commit: z.hex().optional(),
  /** Thread id and severity of each reported finding that has a thread, whichever review started it. */
  threads: z.array(z.tuple([z.int(), z.enum(SEVERITIES)])),
  findings: z.array(z.object({ path: z.string(), line: z.int(), severity: z.enum(SEVERITIES), title: z.string() })),
});

type ReviewRecord = z.infer<typeof recordSchema>;

export const MAX_RECORD_LENGTH = 8000;
const HEADING = /^\*\*(\w+):\*\* (.*)/m;

/** Ignores indentation, so that moving code into a block does not change the hash. */
export const hashCodeLine = (path: string, line: string): string => hashKey("code", path, line.trim());

/** Lists the runner's finding threads that it has not resolved itself, with line numbers in the loaded commit. */
export async function listThreadedFindings(
  { api, repository, key }: { api: GitHubApi; repository: Repository; key: string },
  threads: ReviewThread[],
  loadCommit: () => Promise<{ git: Git; commit: string }>,
): Promise<ThreadedFinding[]> {
  const firstPosts = threads.map(({ firstPost }) => firstPost);
  const runnerPosts = new Set(await filterRunnerPosts(api, firstPosts));
  const canDismissByLogin = new Map<string, boolean>();
  const linesByPath = new Map<string, string[] | undefined>();
  const findings: ThreadedFinding[] = [];
  for (const thread of threads.filter(({ firstPost }) => runnerPosts.has(firstPost))) {
    const { id, path, isResolved, resolvedBy = "" } = thread;
    const [, severityName, title = ""] = HEADING.exec(thread.firstPost.body ?? "") ?? [];
    const severity = SEVERITIES.find((candidate) => candidate === severityName);
    const isResolvedByRunner =
      !resolvedBy || [resolvedBy, `${resolvedBy}[bot]`].includes(await getAuthenticatedLogin(api));
    if (!severity || (isResolved && isResolvedByRunner)) continue;
    // A pull request's author can resolve its threads, so a dismissal requires write access.
    if (isResolved && !canDismissByLogin.has(resolvedBy))
      canDismissByLogin.set(
        resolvedBy,
        (await hasWriteAccess(api, repository, resolvedBy).catch(ignoreError)) ?? false,
      );
    const { git, commit } = await loadCommit();
    if (!linesByPath.has(path))
      linesByPath.set(path, (await git.tryRun(["cat-file", "blob", `${commit}:${path}`]))?.split("\n"));
    const line = findCommentedLine(thread, linesByPath.get(path) ?? []);
    const isUnchanged = line !== null || (!linesByPath.get(path) && (await isLineMoved(git, commit, thread)));
    const state = isResolved && canDismissByLogin.get(resolvedBy) ? "dismissed" : isUnchanged ? "open" : "outdated";
    const isFromThisTask = parseMarker(thread.firstPost)[0] === key;
    findings.push({ id, path, line, severity, title: unescapeMarkdown(title), state, isFromThisTask, thread });
  }
  return findings;
}

/** Whether the commented line of a deleted file exists in another file. That line is the last of `hunk`. */
async function isLineMoved(git: Git, commit: string, { hunk = "" }: ReviewThread): Promise<boolean> {
  const text = hunk.slice(hunk.lastIndexOf("\n") + 2).trim();
  return text !== "" && (await git.tryRun(["grep", "--quiet", "--fixed-strings", "-e", text, commit])) !== undefined;
}

/** Returns the current number of the commented line, or null if the line has changed. */
function findCommentedLine({ path, line, firstPost }: ReviewThread, lines: string[]): number | null {
  const hash = parseMarker(firstPost).at(-1);
  const lineNumbers = lines.flatMap((text, index) => (hashCodeLine(path, text) === hash ? index + 1 : []));
  return lineNumbers.sort((a, b) => Math.abs(a - (line ?? 0)) - Math.abs(b - (line ?? 0)))[0] ?? null;
}

const unescapeMarkdown = (markdown: string) =>
  markdown
    .replace(/<\/?code>/g, "`")
    .replace(/&#(\d{1,3});/g, (_entity, code) => String.fromCharCode(code))
    .replaceAll("\u200b", "");

/** Encodes a marker field. If findings are dropped to fit, so is `commit`, which forces a full review next time. */
export function encodeReviewRecord(
  key: string,
  commit: string | undefined,
  findings: Finding[],
  getThreadId: (finding: Finding) => number | undefined,
): string {
  const record: ReviewRecord = { commit, threads: [], findings: [] };
  for (const finding of findings) {
    const { path, line, severity, title } = finding;
    const threadId = getThreadId(finding);
    if (threadId) record.threads.push([threadId, severity]);
    else record.findings.push({ path, line, severity, title: title.slice(0, 200) });
  }
  const field = `${key}=${Buffer.from(JSON.stringify(record)).toString("hex")}`;
  if (field.length <= MAX_RECORD_LENGTH) return field;
  return encodeReviewRecord(key, undefined, findings.slice(0, Math.floor(findings.length * 0.8)), getThreadId);
}

/** Returns the record of the last review with this `key`. */
export async function findLastReviewRecord(
  api: GitHubApi,
  comments: GitHubPost[],
  key: string,
): Promise<ReviewRecord | undefined> {
  const sortedComments = (await filterRunnerPosts(api, comments)).sort(compareByUpdateTime);
  const field = sortedComments.flatMap(parseMarker).findLast((candidate) => candidate.startsWith(`${key}=`));
  return field
    ? recordSchema.safeParse(parseJson(`${Buffer.from(field.slice(key.length + 1), "hex")}`)).data
    : undefined;
}
