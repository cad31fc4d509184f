// A fresh clone with a real bug, and the scripted agent that fixes it.

import fs from "node:fs";
import type { Script, Step } from "../../test/support/model-server.ts";
import { createAuditReply } from "../../test/support/model-steps.ts";
import { toCodexStep } from "../codex.ts";
import { createArray, runGit } from "../harness.ts";
import type { Repository } from "../manifest.ts";

const READ_COUNT = 6;
const REPLY_DELAY_MS = 100;

export interface Bug {
  repository: Repository;
  fixCommit: string;
  sourcePaths: string[];
}

export type BugFixture = ReturnType<typeof createBugFixture>;

/** Clones the repository. Its HEAD is a child of `fixCommit` that reverts `sourcePaths`, so the fix's tests fail. */
export function createBugFixture(bug: Bug, out: string) {
  const directory = fs.mkdtempDisposableSync("/var/tmp/runner-bench-");
  const root = directory.path;
  const repo = `${root}/repo`;
  runGit(root, "clone", "--no-checkout", "--origin", "source", bug.repository.path, repo);
  runGit(repo, "checkout", "-B", "main", bug.fixCommit);
  runGit(repo, "restore", "--source", "HEAD~1", "--staged", "--worktree", "--", ...bug.sourcePaths);
  runGit(repo, "commit", "--message", "Restore the bug");
  // HOME is the user's, for its package caches. The variables of `npm run` would configure the project's npm.
  const hostEnv = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("npm_")));
  return {
    ...bug,
    root,
    repo,
    out,
    env: { ...hostEnv, OPENAI_API_KEY: "made-up-key-for-the-benchmark" },
    fixPatch: runGit(repo, "diff", "--binary", "HEAD", "HEAD~1"),
    fixedFile: runGit(repo, "diff", "--name-only", "-z", "--diff-filter=M", "HEAD", "HEAD~1").split("\0")[0]!,
    [Symbol.dispose]: directory.remove,
  };
}

/** Joins `commands` into one Bash command that stops at the first failure. */
export const joinCommands = (commands: string[]) =>
  `( ${commands.map((command) => `( ${command} )`).join(" && ") || ":"} )`;

/**
 * The agent reads, applies the real fix, runs the checks once and answers. Task N also appends N blank lines, so that
 * no task can reuse another's result. `onAnswer` receives the output of the checks.
 */
export function createAgentScript(fixture: BugFixture, onAnswer?: (checksOutput: string) => void): Script {
  const { fixedFile, fixPatch, repository } = fixture;
  const stepIndexes = new Map<string, number>();
  return ({ thread, body, outputs, isAudit }) => {
    if (isAudit) return createAuditReply();
    const hasTool = (name: string) => body.tools.some((tool: { name?: string }) => tool.name === name);
    const lastOutput = outputs.at(-1) ?? "";
    // Codex returns after 30 seconds even if the command is still running.
    const sessionId = /^Process running with session ID (\d+)/m.exec(lastOutput)?.[1];
    if (sessionId) return { call: "write_stdin", args: { session_id: Number(sessionId), yield_time_ms: 300_000 } };

    const appendBlankLines = `printf '${"\\n".repeat(Number(thread))}' >>'${fixedFile}'`;
    const steps: Step[] = [
      ...createArray(READ_COUNT, (index) => ({ shell: `head -${20 * (index + 1)} '${fixedFile}'` })),
      { shell: `git apply <<'END_OF_PATCH' && ${appendBlankLines}\n${fixPatch}END_OF_PATCH` },
      hasTool("run_checks") ? { call: "run_checks" } : { shell: joinCommands(repository.checks) },
    ];
    const index = stepIndexes.get(thread) ?? 0;
    stepIndexes.set(thread, index + 1);
    if (index === steps.length) onAnswer?.(lastOutput);
    const step = { ...(steps[index] ?? { outputText: "Done." }), delay: REPLY_DELAY_MS };
    return hasTool("exec_command") ? toCodexStep(step) : step;
  };
}
