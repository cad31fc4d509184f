import { expect, test } from "@jest/globals";
import { commitFiles, git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const finding = {
  path: "./a.txt",
  line: 1,
  end_line: 1,
  severity: "high",
  title: "Wrong word",
  body: "It says two.",
  suggestion: "one",
};
const script = [{ outputText: JSON.stringify({ summary: "One fault.", findings: [finding] }) }];
const getRequestBody = (run: { requests: { body: unknown }[] }) => JSON.stringify(run.requests[0]!.body);

function createTopicBranch() {
  const project = createProject();
  git(project.repo, "checkout", "-qb", "topic");
  commitFiles(project.repo, { "a.txt": "COMMITTED\n" });
  git(project.repo, "checkout", "-q", "main");
  commitFiles(project.repo, { "b.txt": "ON-MAIN\n" });
  git(project.repo, "checkout", "-q", "topic");
  writeFiles(project.repo, { "new file.txt": "UNTRACKED\n" });
  return project;
}

test("a review covers all changes since the merge base, and fails at fail_on with formatted findings", async () => {
  const run = await createTopicBranch().runBatch({ task: { review: { fail_on: "high" } }, script });
  expect(getRequestBody(run)).toMatch(/untrusted_change.* 1 \+COMMITTED.* 1 \+UNTRACKED/);
  expect(getRequestBody(run)).not.toContain("ON-MAIN");
  expect(run.code).toBe(1);
  expect(run.readResult().reason).toBe("findings");
  expect(run.readResult().output.findings).toEqual([finding]);
  expect(run.readFile("message.md")).toContain("1. [high] a.txt:1: Wrong word\n\n    It says two.");
  expect(run.stdout).toContain("[high] a.txt:1: Wrong word");
});

test("BASE...HEAD excludes uncommitted changes, and findings below fail_on are printed without failing", async () => {
  const run = await createTopicBranch().runBatch({
    task: { review: { base: "main...HEAD", fail_on: "critical" } },
    script,
  });
  expect(getRequestBody(run)).not.toContain("UNTRACKED");
  expect(run.code).toBe(0);
  expect(run.stdout).toContain("[high] a.txt:1: Wrong word");
});

test("an oversized diff is replaced by a file list and the command to read it", async () => {
  const project = createProject();
  writeFiles(project.repo, { "a.txt": "A LONG LINE\n".repeat(100_000) });
  const run = await project.runBatch({ task: { review: true }, script });
  expect(getRequestBody(run)).toMatch(/too large.*git diff \w{40} -- PATH.*100000\\t1\\ta\.txt/);
  expect(getRequestBody(run)).not.toContain("A LONG LINE");
});

test("an empty diff is skipped and a missing base is an error, both without a model request", async () => {
  const run = await createProject().runBatch({ tasks: { same: { review: true }, lost: { review: { base: "gone" } } } });
  expect(run.readResult("same").reason).toBe("nothing_to_review");
  expect(run.readResult("lost").reason).toBe("git_error");
  expect(run.requests).toEqual([]);
  expect(run.readResult("lost").detail).toMatch(/no commit named 'gone'.*git fetch/);
});

function cloneShallow() {
  const project = createTopicBranch();
  const cwd = `${project.root}/clone`;
  git(project.root, "clone", "-q", "--depth=1", `file://${project.repo}`, cwd);
  return { project, cwd };
}

test("a shallow clone without its base is an error, unless only uncommitted changes are requested", async () => {
  const { project, cwd } = cloneShallow();
  expect((await project.runBatch({ task: { review: true }, cwd })).readResult()).toMatchObject({ reason: "git_error" });
  writeFiles(cwd, { "draft.txt": "draft\n" });
  const tasks = {
    gate: { review: { fail_on: "critical" } },
    explicit: { review: { base: "HEAD", fail_on: "critical" } },
    advisory: { review: true },
  };
  const run = await project.runBatch({ tasks, cwd, script: () => script[0]! });
  expect(run.readResult("gate")).toMatchObject({ reason: "git_error", detail: expect.stringContaining("review.base") });
  expect(run.readResult("explicit")).toMatchObject({ reason: "completed" });
  expect(run.readResult("advisory")).toMatchObject({ reason: "completed" });
});

test("a full clone with no default branch is an error", async () => {
  const project = createTopicBranch();
  git(project.repo, "branch", "-m", "main", "trunk");
  const run = await project.runBatch({ task: { review: { fail_on: "high" } }, script });
  expect(run.readResult()).toMatchObject({ reason: "git_error" });
});
