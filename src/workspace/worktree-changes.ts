// Finds and reverts what setup and the checks change in the commit under test. Git-ignored files and caches are exempt.

import { fromGitPath, type GitPath, joinNul, splitNul } from "../lib/git-paths.ts";
import { isRepository } from "./commit.ts";
import { createCacheFinder } from "./diff/caches.ts";
import { findRepository } from "./snapshot/git-state.ts";
import type { Workspace } from "./workspace.ts";
import script from "./worktree-changes.sh";

export interface WorktreeChanges {
  /** Tracked files that were modified or deleted. */
  tracked: GitPath[];
  /** Untracked files that were created. */
  added: GitPath[];
}

export const NO_WORKTREE_CHANGES: WorktreeChanges = { tracked: [], added: [] };

/** Compares with a private copy of each repository's index, so committing a change does not hide it. */
export class WorktreeTracker {
  readonly #workspace: Workspace;
  readonly #prefixes: GitPath[];
  #accepted = new Set<GitPath>();

  private constructor(workspace: Workspace) {
    this.#workspace = workspace;
    this.#prefixes = isRepository(workspace) ? workspace.config.checkout.repositoryFolders : [];
  }

  static async start(workspace: Workspace): Promise<WorktreeTracker> {
    const tracker = new WorktreeTracker(workspace);
    for (const prefix of tracker.#prefixes) await tracker.#runScript("start", prefix);
    return tracker;
  }

  async listChanges(): Promise<WorktreeChanges> {
    const [tracked, untracked] = [new Set<GitPath>(), new Set<GitPath>()];
    for (const prefix of this.#prefixes) {
      for (const entry of splitNul(await this.#runScript("list", prefix))) {
        const file = prefix + entry.slice(2);
        if (!this.#prefixes.includes(`${file}/`)) (entry.startsWith("?") ? untracked : tracked).add(file);
      }
    }
    const findCache = createCacheFinder(this.#workspace, (file) => untracked.has(file));
    return {
      tracked: [...tracked],
      added: [...untracked.difference(this.#accepted)].filter((file) => !findCache(file)),
    };
  }

  /** Makes `changes` part of the state that `listChanges` compares with. */
  async acceptChanges({ tracked, added }: WorktreeChanges): Promise<void> {
    this.#accepted = this.#accepted.union(new Set(added));
    await this.#runOnFiles("accept", tracked);
  }

  async revertChanges({ tracked, added }: WorktreeChanges): Promise<void> {
    await this.#runOnFiles("remove", added);
    await this.#runOnFiles("restore", tracked);
  }

  async #runOnFiles(action: string, files: GitPath[]): Promise<void> {
    const groups = Map.groupBy(files, (file) => findRepository(this.#workspace.config.checkout, file)?.prefix ?? "");
    for (const [prefix, group] of groups) await this.#runScript(action, prefix, group);
  }

  #runScript(action: string, prefix: GitPath, files: GitPath[] = []): Promise<Buffer> {
    const input = joinNul(files.map((file) => file.slice(prefix.length)));
    return this.#workspace.runScript(script, { args: [action, fromGitPath(prefix)], input });
  }
}
