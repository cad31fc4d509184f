// The checks run on a commit that moves no ref, and pass only on what that commit contains.
import { describe, expect, test } from "@jest/globals";
import { commitFiles, git } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const FILES = { ".gitignore": "out\n", "README.md": "text\n", "src/a.txt": "good\n", "src/b.txt": "good\n" };

const runJob = (task: object, shell: string, project = createProject(FILES)) =>
  project.runBatch({ task: { repair_rounds: 0, ...task }, script: [{ shell }] });

function addSubmodule(project: ReturnType<typeof createProject>) {
  commitFiles(`${project.root}/lib`, { "lib.txt": "good\n" });
  git(project.repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", `${project.root}/lib`, "lib");
  commitFiles(project.repo);
  return project;
}

describe("the checks' commit", () => {
  test.concurrent("moves no existing ref, and keeps the upstream", async () => {
    const project = createProject(FILES);
    git(project.repo, "branch", "main-patch");
    git(project.repo, "remote", "add", "origin", project.repo);
    git(project.repo, "fetch", "-q");
    git(project.repo, "branch", "--set-upstream-to=origin/main");
    const checks = "for base in main main-patch origin/main @{upstream}; do git diff --name-only $base...HEAD; done";
    const run = await runJob({ checks }, "echo x > README.md", project);
    expect(run.readResult().checks).toMatchObject([{ output: "README.md\n".repeat(4) }]);
  });

  test.concurrent("moves no branch of a submodule", async () => {
    const checks = "git -C lib diff --name-only main";
    const run = await runJob({ checks }, "echo x > lib/lib.txt", addSubmodule(createProject(FILES)));
    expect(run.readResult().checks).toMatchObject([{ output: "lib.txt\n" }]);
  });

  test.concurrent("is on the same branch as the baseline", async () => {
    const run = await runJob({ checks: "git branch --show-current | grep -x main-patch" }, "echo x > README.md");
    expect(run.readResult()).toMatchObject({ proof: "pass_to_pass" });
  });

  test.concurrent.each([
    ["a detached HEAD", ["--detach"]],
    ["an unborn branch", ["--orphan", "new"]],
  ])("is made on %s", async (_, args) => {
    const project = createProject(FILES);
    git(project.repo, "checkout", "-q", ...args);
    const run = await runJob({ checks: "git show HEAD:README.md" }, "echo x > README.md", project);
    expect(run.readResult().checks).toMatchObject([{ output: "x\n" }]);
  });
});

describe("files that one check writes and the next reads", () => {
  const [FAILED, UNVERIFIED, VERIFIED] = [
    { reason: "checks_failed" },
    { status: "passed", verified: false, detail: expect.stringContaining("made.txt") },
    { verified: true },
  ];
  test.concurrent.each([
    ["a deleted tracked file", ["rm -f src/c.txt", "test ! -e src/c.txt"], FAILED],
    ["a rewritten file in a submodule", ["cat src/* > lib/lib.txt", "cat src/* | cmp - lib/lib.txt"], FAILED],
    ["stale generated code", ["cat src/c.txt >> README.md || true", "git diff --exit-code"], FAILED],
    ["an untracked file", ["touch made.txt", "test -e made.txt"], UNVERIFIED],
    ["current generated code", ["cp src/a.txt src/b.txt", "git diff --exit-code"], VERIFIED],
    ["ignored build output", ["mkdir out; touch out/app; date >> README.md", "test -e out/app"], VERIFIED],
    ["a tool's cache", ["mkdir node_modules; touch node_modules/a", "test -e node_modules/a"], VERIFIED],
    ["files that no check needs", ["date | tee report.xml README.md", "test -e src/a.txt"], VERIFIED],
  ])("%s", async (_, checks, expected) => {
    const run = await runJob({ checks }, "echo new > src/c.txt", addSubmodule(createProject(FILES)));
    expect(run.readResult()).toMatchObject(expected);
  });

  test.concurrent.each(["auto", "copy"])("a committed rewrite is named, with workspace %s", async (workspace) => {
    const checks = ["sed -i s/oops/good/ src/a.txt; git commit -qam fix --allow-empty", "grep good src/a.txt"];
    expect((await runJob({ checks, sandbox: { workspace } }, "echo oops > src/a.txt")).readResult()).toMatchObject({
      reason: "checks_failed",
      checks: [{ status: "passed" }, { status: "failed", output: expect.stringContaining('changes "src/a.txt"') }],
    });
  });

  test.concurrent("a rewrite does not make the baseline pass", async () => {
    const task = { run_if: "checks_fail", checks: ["echo fixed > src/a.txt", "grep fixed src/a.txt"] };
    expect((await runJob(task, "echo fixed > src/a.txt")).readResult()).toMatchObject({ proof: "fail_to_pass" });
  });
});

test.concurrent("a check can clone the repository into the checkout", async () => {
  const run = await runJob({ checks: "git clone -q . out && grep new out/README.md" }, "echo new > README.md");
  expect(run.readResult()).toMatchObject({ verified: true, proof: "fail_to_pass" });
});

test.concurrent.each(["--assume-unchanged", "--skip-worktree"])(
  "a check's rewrite of a %s file is detected",
  async (flag) => {
    const project = createProject(FILES);
    git(project.repo, "update-index", flag, "src/a.txt");
    const checks = ["echo fixed > src/a.txt", "grep fixed src/a.txt"];
    const run = await runJob({ checks }, "echo x > README.md", project);
    expect(run.readResult()).toMatchObject({ reason: "checks_failed" });
  },
);
