// The context of a task's own pull request: its CI failures, and what the project's members wrote in it.

import pMap from "p-map";
import { maskTokens } from "../../lib/secrets.ts";
import { formatCount, joinParagraphs, stripControlCharacters } from "../../lib/text.ts";
import { truncateMiddleBytes } from "../../lib/truncate.ts";
import { wrapUntrusted } from "../../lib/untrusted.ts";
import { type CiFailure, listAnnotations } from "../ci.ts";
import type { GitHubApi } from "../client.ts";
import type { GitHubPost } from "../comments.ts";
import { ignorePermissionError } from "../errors.ts";
import { isBot } from "../people.ts";
import type { ListedPull } from "../pulls.ts";
import { hasWriteAccess } from "../repository.ts";
import type { Repository } from "../target.ts";
import { buildJobsSection } from "./ci-logs.ts";
import { type ContextSection, formatPost, takeWithinLength } from "./posts.ts";
import {
  buildPostsSection,
  buildThreadsSection,
  type EventSubject,
  listOpenThreads,
  readSubjectPosts,
  type SubjectPosts,
} from "./subject.ts";

export interface PullContextRequest {
  repository: Repository;
  pull: ListedPull;
  failures: CiFailure[];
  /** The standing change requests of users with write access. */
  reviews: GitHubPost[];
}

const MAX_REPORTS = 20;
const SIZE_LIMITS = { report: 3000, reports: 9000, review: 8000 };
/** The task's subject may have files with the same names. */
const SUBDIRECTORY = "pull-request";

/** `threads` are the ids of the open review threads. `mask` redacts the host's secrets. */
export async function buildPullContext(api: GitHubApi, request: PullContextRequest, mask: (text: string) => string) {
  const { pull, reviews } = request;
  const subject: EventSubject = {
    ...{ kind: "pull request", number: pull.number, triggeredAtMs: Infinity, labels: [] },
    ...{ title: undefined, body: undefined, author: undefined },
  };
  const posts = await readMemberPosts(api, request, subject);
  const reviewTexts = reviews.map((review) =>
    joinParagraphs(
      `${review.user?.login}, who has write access, requested changes.`,
      formatPost(review, SIZE_LIMITS.review),
    ),
  );
  const sections = [
    { summary: `This task has an open pull request, #${pull.number}.`, files: {} },
    ...(await buildFailureSections(api, request, mask)),
    { summary: joinParagraphs(...reviewTexts), files: {} },
    buildPostsSection(posts),
    buildThreadsSection(subject, posts, []),
  ];
  return { sections: sections.map(moveToSubdirectory), threads: listOpenThreads(posts).map(({ id }) => id) };
}

const moveToSubdirectory = ({ summary, files }: ContextSection): ContextSection => ({
  summary: typeof summary === "string" ? summary : (directory) => summary(`${directory}/${SUBDIRECTORY}`),
  files: Object.fromEntries(Object.entries(files).map(([name, content]) => [`${SUBDIRECTORY}/${name}`, content])),
});

/** Nobody approves this run, so it omits the posts of all but users with write access and installed apps. */
async function readMemberPosts(
  api: GitHubApi,
  { repository, reviews }: PullContextRequest,
  subject: EventSubject,
): Promise<SubjectPosts> {
  const all = await readSubjectPosts(api, repository, subject);
  if (all.failedListings.length > 0) throw new Error(`Its ${all.failedListings.join(" and ")} could not be read.`);
  const openThreads = listOpenThreads(all);
  const allPosts = [...all.posts, ...openThreads.flatMap(({ firstPost, replies }) => [firstPost, ...replies])];
  const memberLogins = await pMap(
    new Set(allPosts.flatMap(({ user }) => user?.login ?? [])),
    async (login) => (isBot(login) || (await hasWriteAccess(api, repository, login)) ? login : undefined),
    { concurrency: 4 },
  );
  const isByMember = ({ user }: GitHubPost) => !!user && memberLogins.includes(user.login);
  return {
    ...all,
    posts: all.posts.filter((post) => isByMember(post) && !reviews.some(({ node_id }) => node_id === post.node_id)),
    threads: openThreads.flatMap((thread) => {
      const [firstPost, ...replies] = [thread.firstPost, ...thread.replies].filter(isByMember);
      return firstPost ? { ...thread, firstPost, replies } : [];
    }),
  };
}

async function buildFailureSections(
  api: GitHubApi,
  { repository, failures }: PullContextRequest,
  mask: (text: string) => string,
): Promise<ContextSection[]> {
  const jobs = failures.flatMap(({ job }) => job ?? []);
  // A public repository lists its jobs to any token, but their logs require `actions: read`.
  const jobsSection =
    jobs.length > 0 && (await buildJobsSection(api, repository, jobs, mask).catch(ignorePermissionError));
  const otherFailures = failures.filter(({ job }) => !job || !jobsSection);
  const reports = await pMap(
    otherFailures.slice(0, MAX_REPORTS),
    async (failure) => maskTokens(mask(stripControlCharacters(await readReport(api, repository, failure)))),
    { concurrency: 4 },
  );
  const excerpts = reports.map((report) => wrapUntrusted("check", truncateMiddleBytes(report, SIZE_LIMITS.report)));
  const includedExcerpts = takeWithinLength(excerpts, SIZE_LIMITS.reports);
  const fullText = joinParagraphs(...reports.map((report) => wrapUntrusted("check", report)));
  const isComplete = joinParagraphs(...includedExcerpts) === fullText;
  const reportsSection: ContextSection = {
    summary: (directory) =>
      joinParagraphs(
        `In CI, ${formatCount(otherFailures.length, "check")} failed with no log.${isComplete ? "" : ` ${directory}/checks.md has the reports.`}`,
        ...includedExcerpts,
      ),
    files: { "checks.md": fullText },
  };
  return [...(jobsSection ? [jobsSection] : []), ...(reports.length > 0 ? [reportsSection] : [])];
}

async function readReport(api: GitHubApi, repository: Repository, { name, report, annotatedRunId }: CiFailure) {
  const annotations = annotatedRunId ? await listAnnotations(api, repository, annotatedRunId) : [];
  const lines = annotations.map(({ path, start_line, message }) => `${path}:${start_line}: ${message}`);
  return joinParagraphs(name, report, lines.join("\n"));
}
