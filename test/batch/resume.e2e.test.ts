import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createTasks, getStatuses, listThreads, NEVER } from "../support/batches.ts";
import { commitFiles, useProjects, waitUntil, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const resumeOptions = { args: ["--resume"] };

test("--resume reruns only tasks with errors, corrupt output or a changed definition", async () => {
  const project = createProject();
  const tasks = {
    ...createTasks("broke", "damaged", "edited", "fine"),
    red: { prompt: "THREAD-red", checks: "false", repair_rounds: 0 },
    masked: { prompt: "THREAD-masked with hunter2-hunter2" },
  };
  const env = { DB_PASSWORD: "hunter2-hunter2" };
  await project.runBatch({
    tasks,
    env,
    script: ({ thread }) => (thread === "broke" ? { status: 400 } : { outputText: "Done." }),
  });
  fs.appendFileSync(path.join(project.out, "damaged/transcript.jsonl"), "not json\n{}\n");

  const resumed = await project.runBatch({
    ...resumeOptions,
    env,
    tasks: { ...tasks, edited: { prompt: "THREAD-edited anew" } },
  });
  expect(listThreads(resumed)).toEqual(["broke", "damaged", "edited"]);
  expect(resumed.code).toBe(1);
  expect(resumed.readSummary().totals.statuses).toEqual(expect.objectContaining({ passed: 5, failed: 1 }));
  const [archiveName] = fs.readdirSync(path.join(project.out, ".earlier"));
  expect(project.openOutput(path.join(project.out, ".earlier", archiveName!)).readResult("broke").status).toBe("error");
});

test("--resume reruns a task whose baseline changed, locally or at a URL", async () => {
  const project = createProject();
  const tasks = { ...createTasks("disk"), url: { prompt: "THREAD-url", repo: `file://${project.repo}` } };
  await project.runBatch({ tasks });
  writeFiles(project.repo, { "a.txt": "edited\n" });
  expect(listThreads(await project.runBatch({ ...resumeOptions, tasks }))).toEqual(["disk"]);
  commitFiles(project.repo);
  expect(listThreads(await project.runBatch({ ...resumeOptions, tasks }))).toContain("url");
});

test("with --only, the reports still include the output directory's other tasks", async () => {
  const project = createProject();
  await project.runBatch({ tasks: createTasks("a", "b"), args: ["--only", "a"] });
  const resumed = await project.runBatch({ tasks: createTasks("a", "b"), args: ["--resume", "--only", "b"] });
  expect(getStatuses(resumed)).toEqual({ a: "passed", b: "passed" });
});

test.each(["SIGTERM", "SIGKILL"] as const)(
  "a task interrupted by %s resumes with its history and changes",
  async (signal) => {
    const project = createProject();
    await project.runBatch({
      script: [{ shell: "echo two > a.txt; echo written" }, { delay: NEVER }],
      async whileRunning(child, model) {
        await waitUntil(() => model.requests.length === 2);
        child.kill(signal);
      },
    });
    const resumed = await project.runBatch({ ...resumeOptions, script: [{ shell: "cat a.txt", callId: "later" }] });
    expect(resumed.code).toBe(0);
    expect(resumed.requests.at(-1)!.outputs).toEqual([
      expect.stringContaining("written"),
      expect.stringContaining("two"),
    ]);
    expect(resumed.readPatch()).toContain("+two");
  },
);
