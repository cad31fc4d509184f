import path from "node:path";
import { expect, test } from "@jest/globals";
import { commitFiles, readText, useProjects } from "../support/project.ts";

const createProject = useProjects();
const listItemLines = (run: { readSummary(): any }) =>
  run.readSummary().tasks.map((task: any) => task.item?.line ?? task.id);

test("a failed for_each command fails only its own task", async () => {
  const lists = {
    linter: "echo noise >&2; (printf 'a\\r\\n\\nb\\na\\n'; exit 1) | sort",
    empty: "true",
    crashed: "(echo a; echo broke >&2; exit 2) | sort",
    silent: "false | sort",
    early: "false\necho a",
    many: "seq 501",
    endless: "yes",
    fields: `echo '{"a": 1}'`,
  };
  const tasks = Object.entries(lists).map(([id, for_each]) => {
    return [id, { for_each, transform: `echo {{ item${id === "fields" ? ".b" : ""} }} > a.txt` }];
  });
  const run = await createProject().runBatch({ tasks: Object.fromEntries(tasks) });
  expect(run.code).toBe(4);
  expect(listItemLines(run)).toEqual(["a", "b", ...Object.keys(lists).slice(1)]);
  expect(run.readResult("linter")).toMatchObject({ reason: "listed", items: ["a", "b"] });
  expect(run.readResult("empty")).toMatchObject({ reason: "no_items", items: [], exit_code: 0 });
  expect(readText(run.cloneWithPatch(run.readSummary().tasks[1].id), "a.txt")).toBe("b\n");
  const details = {
    crashed: "broke",
    silent: "exited with 1",
    early: "exited with 1",
    many: "limit is 500",
    endless: "4 MiB",
    fields: "item.b",
  };
  for (const [id, detail] of Object.entries(details)) {
    expect(run.readResult(id)).toMatchObject({ reason: "for_each_failed", detail: expect.stringContaining(detail) });
  }
});

test("- reads tasks from stdin, in addition to task files", async () => {
  const project = createProject({ "first.yaml": "transform: echo 1 > a" });
  const options = { stdin: "needs: first\ntransform: cp a b\n" };
  const run = await project.runCli(["batch", "-", "first.yaml", "--out", project.out], options);
  expect(run.code).toBe(0);
  expect(project.openOutput().readPatch("stdin")).toContain("+1");
});

test("items can be replayed and resumed individually or together, and are archived when no longer listed", async () => {
  const project = createProject({ todo: "a\nb\n" });
  const task = { for_each: "cat todo", prompt: "Do {{ item }}", checks: "test -f {{ item }}", repair_rounds: 0 };
  const firstRun = await project.runBatch({
    task,
    script: ({ outputs }) => (outputs.length ? { outputText: "Done." } : { shell: "touch a" }),
  });
  const [a, b] = firstRun.readSummary().tasks;
  expect(firstRun.code).toBe(1);
  expect(a.status).toBe("passed");
  expect(b.status).toBe("failed");

  const replayed = await project.runBatch({
    task,
    out: `${project.out}-2`,
    args: ["--replay", project.out, "--only", "job-a-*"],
  });
  expect(replayed).toMatchObject({ code: 0, requests: [] });
  expect(listItemLines(replayed)).toEqual(["a"]);
  const singleResume = await project.runCli(["resume", path.join(project.out, b.id), "Make b."], {
    script: [{ shell: "touch b" }],
  });
  expect(singleResume.code).toBe(0);
  expect(firstRun.readResult(b.id).verified).toBe(true);
  const batchResume = await project.runBatch({ task, args: ["--resume"] });
  expect(batchResume).toMatchObject({ code: 0, requests: [] });
  expect(listItemLines(batchResume)).toEqual(["a", "b"]);

  commitFiles(project.repo, { todo: "b\n", b: "" });
  const laterRun = await project.runBatch({ task, args: ["--resume"] });
  expect(laterRun.readSummary().tasks.map(({ id }: any) => id)).toEqual([b.id]);
});
