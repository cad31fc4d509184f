import { toGitPath } from "../lib/git-paths.ts";
import { quotePath } from "../patch/quoted-path.ts";
import type { Git } from "./client.ts";
import { RUNNER_EMAIL } from "./identity.ts";
import type { TreeUpdates } from "./trees.ts";

export interface CommitUpdates {
  message: string;
  updates: TreeUpdates;
}

/** Exists only inside `fast-import`, which does not write a ref that is reset at the end. */
const TEMPORARY_REF = "refs/runner/import";

/** Creates a chain of commits on `parent` with one git command, and returns the id of the last. No ref changes. */
export function createCommits(git: Git, parent: string, commits: CommitUpdates[]): Promise<string> {
  const committer = `committer runner <${RUNNER_EMAIL}> ${Math.floor(Date.now() / 1000)} +0000`;
  const commands = commits.flatMap(({ message, updates }) => [
    `commit ${TEMPORARY_REF}\nmark :1\n${committer}`,
    `data ${Buffer.byteLength(message) + 1}\n${toGitPath(message)}`,
    // Deletions come first, since a file may replace a directory.
    ...[...updates].flatMap(([file, entry]) => (entry ? [] : `D ${quotePath("", file)}`)),
    ...[...updates].flatMap(([file, entry]) =>
      entry ? `M ${entry.mode} ${entry.objectId} ${quotePath("", file)}` : [],
    ),
    "",
  ]);
  const stream = [`reset ${TEMPORARY_REF}\nfrom ${parent}`, ...commands, "get-mark :1", `reset ${TEMPORARY_REF}\n`];
  const caseSensitive = git.with({ settings: ["core.ignoreCase=false"] });
  return caseSensitive.run(["fast-import", "--quiet"], Buffer.from(stream.join("\n"), "latin1"));
}
