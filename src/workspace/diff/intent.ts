// Records which files the agent intends to keep, based on its tool calls. It is stored on disk for recovery.

import fs from "node:fs";
import path from "node:path";
import { tryReadFile } from "../../lib/fs.ts";
import type { GitPath } from "../../lib/git-paths.ts";
import { parseJson } from "../../lib/json.ts";
import type { Workspace } from "../workspace.ts";

/** The property names are stored in `intent.jsonl`. */
export interface AgentIntent {
  /** Files whose content the agent supplied, with apply_patch or a here-document. */
  typed: Set<GitPath>;
  /** Text files that a command named and wrote. */
  named: Set<GitPath>;
  /** The arguments of `git add`. */
  added: Set<GitPath>;
  /** Files that the agent included earlier: in the patch that a run resumes, or in a restored stash. */
  kept: Set<GitPath>;
  /** Submodules whose commit an earlier run changed. The patch that is resumed has the resulting file changes. */
  movedSubmodules: Set<GitPath>;
}

const getIntentPath = (workspace: Workspace) => path.join(workspace.directory, "intent.jsonl");

export function recordIntent(workspace: Workspace, kind: keyof AgentIntent, files: GitPath[]): void {
  if (files.length) fs.appendFileSync(getIntentPath(workspace), `${JSON.stringify([kind, files])}\n`);
}

export function readIntent(workspace: Workspace): AgentIntent {
  const intent: AgentIntent = {
    typed: new Set(),
    named: new Set(),
    added: new Set(),
    kept: new Set(),
    movedSubmodules: new Set(),
  };
  // The last line may be truncated if the process was killed.
  const records = (tryReadFile(getIntentPath(workspace))?.split("\n") ?? []).map(parseJson).filter(Array.isArray);
  for (const [kind, files] of records as [keyof AgentIntent, GitPath[]][])
    for (const file of files) intent[kind].add(file);
  return intent;
}
