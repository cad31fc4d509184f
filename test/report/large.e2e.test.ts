// Output that exceeds the page's size budget or the transcript's diff limit.

import path from "node:path";
import { expect, test } from "@jest/globals";
import type { TaskData } from "../../src/report/html/types.ts";
import { readText, useProjects } from "../support/project.ts";
import { createCommandStep, createCompletionEvent, saveTask } from "./transcripts.ts";

const createTestProject = useProjects();

const readTaskData = (out: string, index: number): TaskData =>
  JSON.parse(readText(out, "report.html").split(`id="task-${index}">`)[1]!.split("</script>")[0]!);

test("preserves a small task's output after a task that exceeds the size budget, when merging", async () => {
  const { root, out, runCli } = createTestProject();
  const shard = path.join(root, "shard");
  saveTask(shard, "a", [...createCommandStep("huge", "x".repeat(12_500_000), 1).slice(0, 3), createCompletionEvent()]);
  saveTask(shard, "b", [...createCommandStep("small", "y".repeat(5000)), createCompletionEvent()]);
  expect((await runCli(["report", shard, "--out", out])).code).toBe(0);
  const [huge, small] = [0, 1].map((index) => readTaskData(out, index).stages[0]!.entries[0]!);
  expect(huge!.isTruncated).toBe(true);
  expect(small!.isTruncated).toBeUndefined();
  expect(small!.body).toHaveLength(5000);
});

test("a huge lock file does not displace source changes from the transcript's diff", async () => {
  const run = await createTestProject().runBatch({ script: [{ shell: "seq 400000 > a.lock; echo real > z.txt" }] });
  expect(readTaskData(run.out, 0).files).toMatchObject([
    { path: "a.lock", isTruncated: true, diff: expect.not.stringContaining("+real") },
    { path: "z.txt", isTruncated: false, diff: expect.stringContaining("+real") },
  ]);
});
