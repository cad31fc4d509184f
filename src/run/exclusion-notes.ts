// Tracks the files that the agent writes intentionally, and notes in tool output those that the patch excludes.

import path from "node:path";
import { type GitPath, toGitPath } from "../lib/git-paths.ts";
import { isJsonObject, parseJson } from "../lib/json.ts";
import { isWithin } from "../lib/paths.ts";
import { listCaptures } from "../lib/regexp.ts";
import { listWorkingDirectories } from "../tools/command-rules/scan.ts";
import type { ExcludedWork } from "../transcript/events.ts";
import type { ToolCall } from "../transcript/items.ts";
import { type AgentIntent, recordIntent } from "../workspace/diff/intent.ts";
import { findExcludedFiles, isTextWrittenSince } from "../workspace/diff/select-files.ts";
import { findEntry } from "../workspace/snapshot/listing.ts";
import type { Workspace } from "../workspace/workspace.ts";

const MAX_TOKENS = 500;
const MAX_FILES_IN_NOTE = 10;
/** File timestamps come from a coarse clock that lags by up to one kernel tick. */
const CLOCK_LAG_MS = 10;
const SCRATCH_FILE = /\.(log|out|err|tmp|bak|orig|pid)$/;

const HINTS: Partial<Record<ExcludedWork["reason"], string>> = {
  git_ignored: "Git ignores these files, so they are not part of the result. If one should be, run `git add -f` on it",
  cache: "These files are in a tool's cache, so they are not part of the result. If one should be, run `git add` on it",
  credential: "Git ignores these files and they may hold credentials, so they are never part of the result",
  encrypted:
    "Git keeps these files encrypted, so changes to them are never part of the result. If they need one, say so in your last message",
};

const splitTokens = (text: string) => [
  ...listCaptures(text, /([^\s'"`<>|&;(),=]+)/g),
  ...listCaptures(text, /["']([^"'\n ]* [^"'\n]*)["']/g),
];

/**
 * Returns the tokens of `command` that may be paths, by `AgentIntent` kind. The caller removes false positives by their
 * mtimes.
 */
function findPathTokens(command: string): Record<"typed" | "named" | "added", string[]> {
  const hereDocuments = listCaptures(command, /^(.*\b(?:cat|tee)\b.*)$/gm).filter((line) => line.includes("<<"));
  const redirected = listCaptures(command, />\s*([\w-]+)/g);
  return {
    typed: [
      ...listCaptures(command, /^\*\*\* (?:Add File|Move to): (.+)$/gm),
      ...hereDocuments.flatMap((line) => listCaptures(line, /(?:>|\btee\s)([^<>|&;]+)/g)).flatMap(splitTokens),
    ],
    named: [...redirected, ...splitTokens(command).filter((token) => /[./]/.test(token))].filter(
      (token) => !SCRATCH_FILE.test(token),
    ),
    added: listCaptures(command, /\bgit add ([^\n|&;]+)/g).flatMap(splitTokens),
  };
}

export class ExclusionNotes {
  readonly #workspace: Workspace;
  readonly #recorded = new Set<string>();
  readonly #reported = new Set<string>();
  /** Files that were written intentionally since the last note. */
  #newFiles: GitPath[] = [];

  constructor(workspace: Workspace) {
    this.#workspace = workspace;
  }

  /** `files` are the absolute paths that apply_patch is about to change. */
  onPatchStart(files: string[]): void {
    this.#recordFiles("typed", this.#toCheckoutPaths(files));
  }

  /** `startedAtMs` is the call's start, in milliseconds since the epoch. */
  onCallEnd(call: ToolCall, cwd: string, startedAtMs: number): void {
    const input = call.type === "function_call" && call.name === "shell" && parseJson(call.arguments);
    if (!isJsonObject(input)) return;
    const command = [input.command].flat().join(" ");
    const directories = listWorkingDirectories(command, path.resolve(cwd, `${input.workdir ?? ""}`));
    const resolveTokens = (tokens: string[]) =>
      this.#toCheckoutPaths(
        [...new Set(tokens)]
          .slice(0, MAX_TOKENS)
          .flatMap((token) => directories.map((directory) => path.resolve(directory, token))),
      );
    const wasWritten = (file: GitPath) => isTextWrittenSince(this.#workspace, file, startedAtMs - CLOCK_LAG_MS);
    const { typed, named, added } = findPathTokens(command);
    this.#recordFiles("typed", resolveTokens(typed).filter(wasWritten));
    this.#recordFiles("named", resolveTokens(named).filter(wasWritten));
    this.#recordFiles("added", resolveTokens(added));
  }

  /** Returns a note about the unreported exclusions among the newly written files and `excluded`. It may be empty. */
  async takeNote(excluded: ExcludedWork[]): Promise<string> {
    const newFiles = await findExcludedFiles(this.#workspace, [...new Set(this.#newFiles.splice(0))]);
    const notes = Object.entries(HINTS).flatMap(([reason, hint]) => {
      const paths = [...newFiles, ...excluded].filter((file) => file.reason === reason).map(({ name }) => name);
      const names = [...new Set(paths)].filter((name) => !this.#reported.has(name));
      for (const name of names) this.#reported.add(name);
      const suffix = names.length > MAX_FILES_IN_NOTE ? ", and more" : "";
      return names.length ? [`\n[${hint}: ${names.slice(0, MAX_FILES_IN_NOTE).join(", ")}${suffix}]`] : [];
    });
    return notes.join("");
  }

  #toCheckoutPaths(files: string[]): GitPath[] {
    const { root } = this.#workspace;
    return files
      .filter((file) => file !== root && isWithin(file, root) && !file.includes("\0"))
      .map((file) => toGitPath(path.relative(root, file)))
      .filter((file) => !file.split("/").includes(".git"));
  }

  #recordFiles(kind: keyof AgentIntent, files: GitPath[]): void {
    const unseen = files.filter((file) => !this.#recorded.has(`${kind} ${file}`));
    for (const file of unseen) this.#recorded.add(`${kind} ${file}`);
    recordIntent(this.#workspace, kind, unseen);
    const { checkout } = this.#workspace.config;
    const canBeExcluded = (file: GitPath) => !findEntry(checkout.files, file) || checkout.encrypted.includes(file);
    if (kind !== "added") this.#newFiles.push(...unseen.filter(canBeExcluded));
  }
}
