// Issue and pull request comments, and the hidden markers that let a later run identify the runner's posts.

import { computeSha256 } from "../lib/hash.ts";
import { parseJson } from "../lib/json.ts";
import { joinParagraphs } from "../lib/text.ts";
import { type GitHubApi, getAuthenticatedLogin, listIfAvailable, postOnce } from "./client.ts";
import type { Repository } from "./target.ts";

/** GitHub allows 65,536 characters in a body. The difference is reserved for markers. */
export const MAX_BODY_LENGTH = 60_000;

/** A comment, review or issue from the REST API. */
export interface GitHubPost {
  id: number;
  node_id: string;
  body?: string | null;
  user: { login: string } | null;
  author_association?: string;
  updated_at?: string;
}

export const compareByUpdateTime = (a: GitHubPost, b: GitHubPost): number =>
  (a.updated_at ?? "").localeCompare(b.updated_at ?? "");

/** Later runs find comments, reviews and artifacts by this key, so it must be stable across releases. */
export const hashKey = (...parts: unknown[]): string => computeSha256(JSON.stringify(parts), 12);

/** The key of the review, and with `commentKey` of the comment, of the GitHub item whose task is `taskId`. */
export const computeItemKey = (taskId: string, commentKey?: string): string => hashKey("item", taskId, commentKey);

/** Formats the hidden first line of a body that the runner posts. */
export const formatMarker = (key: string, ...fields: string[]): string =>
  `<!-- runner:${[key, ...fields].join(" ")} -->\n`;

/** Returns the marker's key followed by its fields, or an empty array if the body has no marker. */
export const parseMarker = ({ body }: Pick<GitHubPost, "body">): string[] =>
  /^<!-- runner:(.*?) -->/.exec(body ?? "")?.[1]?.split(" ") ?? [];

/** Returns the comma-separated values of the marker's field that starts with `prefix`. */
export const parseListField = (post: Pick<GitHubPost, "body">, prefix: string): string[] =>
  parseMarker(post).flatMap((field) => (field.startsWith(prefix) ? field.slice(prefix.length).split(",") : []));

export const stripMarker = (body: string): string => body.slice(body.indexOf("\n") + 1);

/** Returns the token owner's posts with a marker, matching `key` if provided. Anyone can copy a marker. */
export async function filterRunnerPosts<T extends GitHubPost>(api: GitHubApi, posts: T[], key?: string): Promise<T[]> {
  const markedPosts = posts.filter((post) => (key ? parseMarker(post)[0] === key : parseMarker(post).length > 0));
  const login = markedPosts.length > 0 && (await getAuthenticatedLogin(api));
  return markedPosts.filter((post) => post.user?.login === login);
}

export const listComments = (api: GitHubApi, { name }: Repository, issue_number: number) =>
  api.paginate(api.rest.issues.listComments, { ...name, issue_number, per_page: 100 });

export async function findRunnerComment(api: GitHubApi, repository: Repository, number: number, key: string) {
  const comments = await listIfAvailable(listComments(api, repository, number));
  const [existing] = await filterRunnerPosts(api, comments, key);
  return existing;
}

export interface NewComment {
  key: string;
  text: string;
  /** Extra marker fields. A `name=value` field survives updates until one with the same name replaces it. */
  markerFields?: string[];
}

/** Creates or updates the comment with this key on an issue or pull request, and returns its URL. */
export async function upsertComment(api: GitHubApi, repository: Repository, issue_number: number, comment: NewComment) {
  const { createComment, updateComment } = api.rest.issues;
  const { name } = repository;
  const { key, markerFields = [], text } = comment;
  const body = formatMarker(key, ...markerFields) + text;
  async function updateExisting() {
    const existing = await findRunnerComment(api, repository, issue_number, key);
    if (!existing) return undefined;
    const fieldsByName = [...parseMarker(existing).slice(1), ...markerFields].map(
      (field) => [field.split("=")[0], field] as const,
    );
    const mergedMarker = formatMarker(key, ...new Map(fieldsByName).values());
    return (await updateComment({ ...name, comment_id: existing.id, body: mergedMarker + text })).data;
  }
  const postComment = () => createComment({ ...name, issue_number, body });
  return ((await updateExisting()) ?? (await postOnce(postComment, updateExisting))).html_url;
}

const getBlockDelimiters = (key: string) => [`<!-- runner-block:${key} -->`, `<!-- /runner-block:${key} -->`] as const;

/** Returns the offsets of the block for `key`, including its delimiters. */
function findBlock(description: string, key: string): { start: number; end: number } | undefined {
  const [open, close] = getBlockDelimiters(key);
  const end = description.indexOf(close);
  const start = description.lastIndexOf(open, end);
  return end < 0 || start < 0 ? undefined : { start, end: end + close.length };
}

/** Empty if there is no such block. */
export function readBlock(description: string, key: string): string {
  const [open, close] = getBlockDelimiters(key);
  const range = findBlock(description, key);
  return range ? description.slice(range.start + open.length, range.end - close.length).trim() : "";
}

/** Returns the text of `description` that people wrote. */
export const removeBlocks = (description: string): string =>
  description.replace(/\s*<!-- runner-block:(\S+) -->.*?<!-- \/runner-block:\1 -->/gs, "").trim();

/** Returns `description` with the block for `key` set to `text`. A missing block is appended. */
export function upsertBlock(description: string, key: string, text: string): string {
  const [open, close] = getBlockDelimiters(key);
  // Quoted code may contain a delimiter, which must not close the block.
  const block = `${open}\n${text.replaceAll("runner-block:", "runner-block\u200b:")}\n${close}`;
  const range = findBlock(description, key);
  if (!range) return joinParagraphs(description.trimEnd(), block);
  return description.slice(0, range.start) + block + description.slice(range.end);
}

/** Returns undefined if the hidden block for `key` is missing or is not JSON. */
export const readJsonBlock = (description: string, key: string): unknown =>
  parseJson(/^<!-- (.*) -->$/.exec(readBlock(description, key))?.[1] ?? "");

export const upsertJsonBlock = (description: string, key: string, value: object): string =>
  upsertBlock(description, key, `<!-- ${JSON.stringify(value)} -->`);
