import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { NEVER } from "../support/batches.ts";
import { API_KEY, type BatchRun, waitUntil, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const artifacts = ["reports/**"];
const DONE = { outputText: "Done." };
const listPaths = (files: { path: string }[] = []) => files.map((file) => file.path);
const listSavedFiles = ({ out }: BatchRun) =>
  fs
    .readdirSync(path.join(out, "job/artifacts"), { recursive: true, withFileTypes: true })
    .flatMap((entry) => (entry.isDirectory() ? [] : entry.name))
    .sort();

test.concurrent.each(["auto", "copy"])(
  "new and git-ignored files are saved and left out of the patch, and a tracked file stays in it (%s)",
  async (workspace) => {
    const project = createProject({
      ".gitignore": "build/\n",
      "reports/index.md": "old\n",
      "reports/same.md": "same\n",
    });
    writeFiles(project.repo, { "build/stale.png": "stale" });
    const shell = "echo new > reports/index.md; echo a > reports/a.md; echo b > build/b.png; echo c > c.txt";
    const run = await project.runBatch({
      task: { artifacts: [...artifacts, "**/*.png"], sandbox: { workspace }, checks: "grep new reports/index.md" },
      script: [{ shell }, DONE],
    });
    const result = run.readResult();
    expect(listPaths(result.changes.files)).toEqual(["c.txt", "reports/index.md"]);
    expect(listPaths(result.artifacts)).toEqual(["build/b.png", "reports/a.md", "reports/index.md"]);
    expect(result).not.toHaveProperty("left_out");
    expect(run.requests[1]!.outputs[0]).not.toContain("not part of the result");
    expect(run.readFile("artifacts/build/b.png")).toBe("b\n");
  },
);

test.concurrent.each(["auto", "copy"])(
  "the checks' files are saved from their run on the final patch, and setup's are not (%s)",
  async (workspace) => {
    const run = await createProject({ ".gitignore": "reports/\n" }).runBatch({
      task: {
        artifacts,
        sandbox: { workspace },
        setup: "mkdir -p reports; touch reports/setup",
        checks:
          'cp a.txt reports/coverage; touch "reports/$(cat a.txt)"; ln -sf /etc/passwd reports/link; grep final a.txt',
      },
      script: [
        { shell: "echo draft > a.txt; echo stale > reports/coverage" },
        DONE,
        { shell: "echo final > a.txt" },
        { call: "run_checks", args: {} },
        DONE,
      ],
    });
    expect(run.readResult()).toMatchObject({ verified: true, refused_artifacts: [{ reason: "symlink" }] });
    expect(listSavedFiles(run)).toEqual(["coverage", "final"]);
    expect(run.readFile("artifacts/reports/coverage")).toBe("final\n");
  },
);

test.concurrent("tasks with the same patch each get their own artifacts from a failing check", async () => {
  const task = { transform: "echo two > a.txt", checks: "mkdir reports; touch reports/{a,b}; ! grep two a.txt" };
  const tasks = { a: { ...task, artifacts: "reports/a" }, b: { ...task, artifacts: "reports/b" } };
  const run = await createProject().runBatch({ tasks });
  for (const id of ["a", "b"])
    expect(run.readResult(id)).toMatchObject({ reason: "checks_failed", artifacts: [{ path: `reports/${id}` }] });
});

test.concurrent("a patch that needs an artifact is not verified", async () => {
  const run = await createProject().runBatch({
    task: { artifacts: ["*.json"], checks: "test -f data.json", repair_rounds: 0 },
    script: [{ shell: "echo 1 > data.json; echo two > a.txt" }, DONE],
  });
  expect(run.readResult()).toMatchObject({ status: "failed", verified: false, artifacts: [{ path: "data.json" }] });
});

test.concurrent("secrets are masked, and links, credentials and oversized files are refused", async () => {
  const project = createProject({ "key.txt": API_KEY });
  writeFiles(project.root, { "private/host.txt": "HOST" });
  const shell = `mkdir reports; cd reports; cp ../key.txt log.txt; printf '\\0' | cat - ../key.txt > dump.bin
    touch "$(cat ../key.txt)" .env; truncate -s 101M huge; mkfifo pipe
    ln -s ${project.root}/private/host.txt file-link; ln -s ${project.root}/private directory-link
    ln -s ${project.root}/private /tmp/artifacts; touch 12:00.log $'\\xff\\n'`;
  const run = await project.runBatch({ task: { artifacts: "**" }, script: [{ shell }, DONE] });
  expect(listSavedFiles(run)).toEqual(["%FF%0A", "12%3A00.log", "log.txt"]);
  expect(run.readFile("artifacts/reports/log.txt")).toBe("***");
  const { refused_artifacts, status } = run.readResult();
  expect(Object.fromEntries(refused_artifacts.map(({ path, reason }: any) => [path, reason]))).toEqual({
    "reports/***": "contains_secret",
    "reports/.env": "credential",
    "reports/dump.bin": "contains_secret",
    "reports/huge": "too_large",
    "reports/file-link": "symlink",
    "reports/directory-link": "symlink",
  });
  expect(status).toBe("passed");
});

test.concurrent("an archive that contains a secret is refused", async () => {
  const shell = "mkdir reports; tar czf reports/leak.tgz key.txt; tar czf reports/clean.tgz a.txt";
  const project = createProject({ "a.txt": "one", "key.txt": API_KEY });
  const run = await project.runBatch({ task: { artifacts }, script: [{ shell }, DONE] });
  expect(run.readResult().refused_artifacts).toEqual([{ path: "reports/leak.tgz", reason: "contains_secret" }]);
  expect(listSavedFiles(run)).toEqual(["clean.tgz"]);
});

test.concurrent("an uninspectable archive is refused only if the task receives a secret", async () => {
  const task = { artifacts, transform: String.raw`mkdir reports; printf '\xfd7zXZ\0' > reports/a.xz` };
  const tasks = { plain: task, secret: { ...task, sandbox: { env: ["DEPLOY_TOKEN"] } } };
  const run = await createProject().runBatch({ tasks, env: { DEPLOY_TOKEN: "canary-4711" } });
  expect(listPaths(run.readResult("plain").artifacts)).toEqual(["reports/a.xz"]);
  expect(run.readResult("secret")).toMatchObject({ artifacts: [], refused_artifacts: [{ reason: "uninspectable" }] });
});

test.concurrent("files over the count limit are refused", async () => {
  const script = [{ shell: "mkdir reports; cd reports; seq 1002 | xargs touch" }, DONE];
  const result = (await createProject().runBatch({ task: { artifacts }, script })).readResult();
  expect(result.artifacts).toHaveLength(1000);
  expect(result.refused_artifacts).toMatchObject([{ reason: "too_many" }, { reason: "too_many" }]);
});

test.concurrent("a read-only task writes its artifacts under /tmp", async () => {
  const run = await createProject().runBatch({
    task: { artifacts, sandbox: "read-only" },
    script: [{ shell: "mkdir -p /tmp/artifacts/reports; echo a > /tmp/artifacts/reports/a.md" }, DONE],
  });
  expect(run.requests[0]!.raw).toContain("under /tmp/artifacts/");
  expect(run.readFile("artifacts/reports/a.md")).toBe("a\n");
});

test.concurrent("a merged output directory has the artifacts", async () => {
  const { runBatch, runCli, openOutput, out, root } = createProject();
  await runBatch({ task: { artifacts }, script: [{ shell: "mkdir reports; echo a > reports/a.md" }, DONE] });
  await runCli(["report", out, "--out", `${root}/merged`]);
  expect(openOutput(`${root}/merged`).readFile("artifacts/reports/a.md")).toBe("a\n");
});

test.concurrent("a transform's artifacts are saved even if it fails", async () => {
  const run = await createProject().runBatch({
    task: { artifacts, transform: "mkdir reports; touch reports/a; false" },
  });
  expect(run.readResult()).toMatchObject({ reason: "transform_failed", artifacts: [{ path: "reports/a" }] });
});

test.concurrent("the artifacts are those of the attempt that is kept", async () => {
  const createAttempt = (file: string) => [{ shell: `touch ${file}; mkdir reports; touch reports/${file}` }, DONE];
  const run = await createProject().runBatch({
    task: { artifacts, checks: ["test -f one", "false"], repair_rounds: 0, attempts: 2 },
    script: [...createAttempt("one"), ...createAttempt("other")],
  });
  expect(run.readResult()).toMatchObject({ attempt: 1, artifacts: [{ path: "reports/one" }] });
});

test.concurrent.each(["SIGTERM", "SIGKILL"] as const)(
  "artifacts survive %s, and a resumed run adds to them",
  async (signal) => {
    const { runBatch, runCli, out } = createProject();
    const run = await runBatch({
      task: { artifacts },
      script: [{ shell: "mkdir reports; echo 1 > reports/first" }, { delay: NEVER }],
      whileRunning: (child, model) => waitUntil(() => model.requests.length === 2).then(() => child.kill(signal)),
    });
    const resumed = await runCli(["resume", `${out}/job`], {
      script: [{ shell: "echo 2 >> reports/first; touch reports/second" }, DONE],
    });
    expect(listPaths(run.readResult().artifacts)).toEqual(["reports/first", "reports/second"]);
    expect(run.readFile("artifacts/reports/first")).toBe("1\n2\n");
    expect(resumed.stdout + resumed.stderr).toMatch(/Artifacts\n {2}reports\/first/);
  },
);
