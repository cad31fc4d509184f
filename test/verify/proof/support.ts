// A Node project whose test "adds" fails until `FIX` has run, and a helper that runs one edit as a task.
import type { Files, Project } from "../../support/project.ts";

const TESTS = `import assert from "node:assert";
import test from "node:test";
import { sum } from "../src/sum.js";

test("adds", () => assert.equal(sum(1, 2), 3));
test("keeps zero", () => assert.equal(sum(0, 0), 0));
`;

export const FAILING_PROJECT: Files = {
  "package.json": { type: "module", scripts: { test: "node --test" } },
  "src/sum.js": "export const sum = (a, b) => a - b;\n",
  "test/sum.test.js": TESTS,
};
export const PASSING_PROJECT: Files = { ...FAILING_PROJECT, "src/sum.js": "export const sum = (a, b) => a + b;\n" };
export const FIX = "sed -i 's/a - b/a + b/' src/sum.js";

export const addTest = (body: string, name = "more") => `echo 'test("${name}", () => ${body});' >> test/sum.test.js`;

/** `outcome` is the proof if the task passed, and otherwise the reason. */
export async function runEditTask(project: Project, shell: string, task: object = {}) {
  const run = await project.runBatch({
    task: { checks: "node --test", repair_rounds: 0, ...task },
    script: [{ shell }],
  });
  const result = run.readResult();
  const trees = run.readEvents().flatMap((event) => (event.type === "checks.compared" ? event.on : []));
  return { ...run, result, trees, outcome: result.status === "passed" ? result.proof : result.reason };
}
