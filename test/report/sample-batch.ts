// An output folder with a task for each thing that the page shows. Two of its patches are git's own.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { sha256 } from "../../src/lib/hash.ts";
import { untrusted } from "../../src/lib/untrusted.ts";
import { commit, type Files, git, write } from "../support/project.ts";
import { added, check, checked, commandStep, ending, FAILED, reply, said, saveTask } from "./transcripts.ts";

export const MARKUP = "<img src=x onerror=alert(1)></script><!--<script>";
export const SUGGESTION = "    return  load(*paths)";
export const STALLING_MARKDOWN = `${"- ".repeat(9000)}deep`;

const WRAPPING_LINE = "word ".repeat(200);

const numbered = (count: number, text: (number: number) => string) =>
  Array.from({ length: count }, (_, index) => text(index + 1));

/** Commits the files, and gives the commit's patch with the event that records it. */
function change(repo: string, files: Files) {
  commit(repo, files);
  const bytes = execFileSync("git", ["diff", "--binary", "HEAD~"], { cwd: repo, env: { PATH: process.env.PATH } });
  const patch = bytes.toString().replace(/(?<=GIT binary patch\n).*?(?=diff --git|$)/gs, "");
  const changed = Object.keys(files).map((path) => ({
    path,
    kind: "update",
    old_path: null,
    additions: 1,
    deletions: 1,
  }));
  return { bytes, event: { type: "changes.recorded", files: changed, patch, truncated: false } };
}

/** `repo` has a.txt. It ends with both patches committed, and the branch `start` is before them. */
export function saveSampleBatch(out: string, repo: string) {
  git(repo, "branch", "start");
  const head = git(repo, "rev-parse", "HEAD");
  const ready = {
    type: "workspace.ready",
    root: "/shop",
    kind: "overlay",
    head,
    branch: "main",
    tree: "t",
    hidden: [],
  };
  const first = change(repo, { "a.txt": "one\r\n", "logo.png": Uint8Array.of(0, 1, 2, 255) });
  const second = change(repo, { "a.txt": Buffer.from("one\r\ncaf\xe9 \r\n", "latin1") });
  const evidence = { checks: ["npm test"], tests: ["adds"], files: [], dropped: [] };
  const pull_request = {
    url: "https://example.com/pull/12",
    repository: "a/b",
    number: 12,
    state: "open",
    ci: "failing",
  };
  const needs = (patch: Buffer | string) => ({
    type: "needs.applied",
    needs: [{ id: "first", sha256: sha256(patch) }],
  });
  const failing = [...numbered(300, (n) => `ok ${n}`), "\x1b[31mnot ok 301\x1b[0m", ...numbered(300, () => "ok")];
  const links = "[bad](javascript:alert(1)) [local](a.html) [good](https://example.com) ![x](https://example.com/x)";
  const message = `**Bold** pkg/__init__.py ${links}\n\n- [x] done\n\n\`\`\`html\n${MARKUP}\n\`\`\`\n\n${MARKUP}`;
  const finding = { path: "pkg/__init__.py", line: 2, end_line: null, severity: "high", suggestion: SUGGESTION };
  const reviewed =
    "diff --git a/pkg/__init__.py b/pkg/__init__.py\n@@ -1,2 +1,2 @@\n    1  def f():\n      -    a\n    2 +    b";
  const modules = numbered(42, (n) => `src/m${n}.js`).map((name) => [
    name,
    numbered(50, (n) => (n === 1 ? WRAPPING_LINE : `${name}:${n}`)).join("\n"),
  ]);

  const tasks: Record<string, object[]> = {
    first: [
      ...[ready, reply({ cost: 2 }), checked(1, check("npm test")), first.event],
      ending({ verified: true, proof: "fail_to_pass", evidence }),
      { type: "pull_request.recorded", pull_request },
    ],
    second: [{ ...ready, uncommitted: true }, needs(first.bytes), reply({ cost: null }), second.event, ending()],
    stale: [needs("an earlier patch"), added({ b: "b" }), ending({ message: STALLING_MARKDOWN })],
    noisy: [
      checked(1, check("npm test", "failed", failing.join("\n"))),
      ending({ ...FAILED, detail: "\x1b[31mRed\x1b[0m `npm test` text." }),
    ],
    stopped: [
      ...[checked(0, check("npm test", "failed", "1 failing")), ...commandStep("edit"), added({ b: "b" })],
      ending({ status: "limit", reason: "step_limit", exit_code: 3 }),
    ],
    audited: [
      { type: "attempt.ended", attempt: 1, reason: "checks_failed", detail: "It broke.", patch: "attempt-1.patch" },
      { type: "attempt.started", attempt: 2 },
      { type: "writes.proposed", proposals: { change: { title: "Fix it", body: "Why." }, labels: ["bug"] } },
      added({ b: "42" }),
      ending({
        ...FAILED,
        reason: "audit_failed",
        evidence,
        audit: { model: "m", objections: [{ path: "b", problem: "Hard-coded." }] },
      }),
    ],
    markup: [
      ...commandStep(MARKUP, MARKUP, 1),
      ...[said(message), added({ "<b>.html": `${MARKUP}\u202e` }), ending({ message, detail: MARKUP })],
      { type: "pull_request.recorded", pull_request: { ...pull_request, url: "javascript:alert(1)" } },
    ],
    wide: [added({ "package-lock.json": "left-pad\nright-pad", ...Object.fromEntries(modules) }), ending()],
    long: [
      ...numbered(120, String).flatMap((n) => commandStep(`run ${n}`, n === "1" ? "x".repeat(70_000) : `output ${n}.`)),
      ending(),
    ],
  };
  for (const [id, events] of Object.entries(tasks)) saveTask(out, id, events);
  write(out, { "first/changes.patch": first.bytes, "second/changes.patch": second.bytes });

  const prompt = { type: "message", role: "user", content: `Review.\n\n${untrusted("change", reviewed)}` };
  const output = { summary: "Not ready.", findings: [{ ...finding, title: "*Lost* data", body: "See __init__.py." }] };
  const review = [{ type: "context.appended", items: [prompt] }, ending({ ...FAILED, reason: "findings", output })];
  saveTask(out, "review", review, { task: { id: "review", review: {} } });

  fs.cpSync(path.join(import.meta.dirname, "fixtures/version-1"), out, { recursive: true });
}
