import { expect, test } from "@jest/globals";
import { createTasks, getStatuses } from "../support/batches.ts";
import { useProjects } from "../support/project.ts";

const createProject = useProjects();
const appendForever = (_request: unknown, index: number) => ({ shell: `echo ${index} >> a.txt` });

test("--max-steps 2 makes two requests and saves the changes of both", async () => {
  const run = await createProject().runBatch({ script: appendForever, args: ["--max-steps", "2"] });
  expect(run.requests).toHaveLength(2);
  expect(run.readResult()).toMatchObject({ reason: "batch_step_limit", exit_code: 3, steps: 2 });
  expect(run.readPatch()).toContain("+0\n+1\n");
});

test("concurrent tasks do not exceed --max-steps", async () => {
  const run = await createProject().runBatch({
    tasks: createTasks("a", "b", "c", "d"),
    script: appendForever,
    args: ["--max-steps", "7"],
  });
  expect(run.requests).toHaveLength(7);
  expect(run.code).toBe(3);
});

test("a task that completes on the batch's last step is verified, and the next task is not started", async () => {
  const run = await createProject().runBatch({
    tasks: { a: { prompt: "Go.", checks: "grep two a.txt" }, b: { prompt: "Go." } },
    script: [{ shell: "echo two > a.txt" }],
    args: ["--max-steps", "2", "--concurrency", "1"],
  });
  expect(getStatuses(run)).toEqual({ a: "passed", b: "not_run" });
  expect(run.readResult("a").verified).toBe(true);
});
