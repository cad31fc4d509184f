import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import { summarySchema } from "../../src/report/summary-schema.ts";
import { eventSchema, resultSchema } from "../../src/transcript/events.ts";
import { createAuditReply } from "../support/model-steps.ts";
import { API_KEY, readText, useProjects } from "../support/project.ts";

const createTestProject = useProjects();

test("reports a missing transcript as that task's error, without affecting other tasks", async () => {
  const { runBatch, out } = createTestProject();
  const run = await runBatch({
    tasks: { lost: { prompt: "THREAD-lost" }, kept: { prompt: "THREAD-kept", checks: "true" } },
    script({ thread }) {
      if (thread === "lost") fs.rmSync(`${out}/lost/transcript.jsonl`);
      return { outputText: "Done." };
    },
  });
  const { tasks, totals } = summarySchema.parse(run.readSummary());
  const [lost, kept] = ["lost", "kept"].map((id) => tasks.find((task) => task.id === id));
  expect(lost).toMatchObject({ status: "error", cost: null, detail: expect.stringContaining("cannot be read") });
  expect(kept).toEqual(run.readResult("kept"));
  expect(run.code).toBe(4);
  expect(totals).toMatchObject({ exit_code: 4, cost: null });
  expect(readText(out, "report.html")).toContain("THREAD-kept");
});

test("docs/output.md documents every event type, result field and totals field", () => {
  const manual = readText(fileURLToPath(new URL("../../docs/output.md", import.meta.url)));
  const events = eventSchema.options.map((event) => event.shape.type.value);
  const fields = Object.keys({ ...resultSchema.shape, ...summarySchema.shape.totals.shape });
  expect([...events, ...fields].filter((name) => !manual.includes(`\`${name}\``))).toEqual([]);
});

test("reports the cost of the runs that --resume replaced", async () => {
  const { runBatch } = createTestProject();
  const task = { checks: "false", repair_rounds: 0 };
  const { cost } = (await runBatch({ task })).readResult();
  const resumed = await runBatch({ task, args: ["--resume", "--retry"] });
  expect(resumed.readSummary().totals.replaced_runs).toMatchObject({ runs: 1, cost: expect.closeTo(cost, 8) });
  expect(resumed.stdout).toContain("The totals exclude 1 run that `--resume` replaced, which cost $0.");
});

test("a run records a command's timeout, the audit's objections and a discarded attempt's masked diff", async () => {
  const run = await createTestProject({ "a.txt": `${API_KEY}\none\n` }).runBatch({
    task: { checks: "true", audit: true, attempts: 2, repair_rounds: 0 },
    script: [
      { shell: "echo two >> a.txt; sleep 30", args: { timeout_ms: 1000 } },
      { outputText: "Done." },
      createAuditReply("Wrong."),
      { shell: "echo three >> a.txt" },
    ],
  });
  const findEvent = (type: string) => run.readEvents().find((event) => event.type === type);
  expect(run.readEvents().filter(({ item }) => item?.timed_out)).toHaveLength(1);
  expect(findEvent("audit.response").objections).toEqual([{ path: "a.txt", problem: "Wrong." }]);
  expect(findEvent("attempt.ended").diff.patch).toContain(" ***\n one\n+two");
  expect(run.readResult().other_attempts[0]).not.toHaveProperty("diff");
  expect(run.readResult().detail).toContain("a separate model call");
  expect(readText(run.out, "report.html")).not.toContain(API_KEY);
});
