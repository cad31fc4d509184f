import { expect, test } from "@jest/globals";
import { jobSchema, serializeJob } from "../../src/queue/protocol.ts";
import type { Task } from "../../src/task/task.ts";

test("a job tells its worker that the previous patch of a changed item is outdated", () => {
  const job = serializeJob("caller", { task: { id: "triage-7" } as Task, reusePolicy: "outdated" });
  expect(jobSchema.parse(JSON.parse(JSON.stringify(job)))).toMatchObject({ reusePolicy: "outdated" });
});
