import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { sortByDependencies } from "../../src/task/needs.ts";
import { useTaskRepositories } from "./support.ts";

const { createRepository, loadErrors, loadTask } = useTaskRepositories();

test("sorts each task after its dependencies", async () => {
  const graphs = fc.array(fc.array(fc.nat(), { maxLength: 3 }), { maxLength: 12 }).chain((dependencyLists) => {
    const tasks = dependencyLists.map((needs, index) => ({
      id: `${index}`,
      needs: index ? needs.map((need) => `${need % index}`) : [],
    }));
    return fc.shuffledSubarray(tasks, { minLength: tasks.length });
  });
  const property = fc.property(graphs, (tasks) => {
    const ids = sortByDependencies(tasks, () => expect("a cycle").toBeUndefined()).map(({ id }) => id);
    expect(ids).toHaveLength(tasks.length);
    for (const { id, needs } of tasks)
      for (const need of needs) expect(ids.indexOf(need)).toBeLessThan(ids.indexOf(id));
  });
  await fc.assert(property, { seed: 1 });
});

test("sorts a chain of 30,000 tasks without a stack overflow", () => {
  const chain = Array.from({ length: 30_000 }, (_, index) => ({ id: `${index}`, needs: [`${index + 1}`] }));
  expect(sortByDependencies(chain)[0]!.id).toBe("29999");
});

test("reports unknown ids and dependency cycles with their locations", async () => {
  const files = {
    "tasks/a.yaml": "prompt: x\nneeds: b\n",
    "tasks/b.yaml": "prompt: x\nneeds: a\n",
    "tasks/self.yaml": "prompt: x\nneeds:\n  - self\n  - upgrad\n",
    "tasks/upgrade.yaml": "prompt: x\n",
  };
  expect((await createRepository(files).loadErrors()).sort()).toEqual([
    expect.stringMatching(/^tasks\/a.yaml:2:.* dependency cycle: a needs b needs a\. /),
    expect.stringMatching(/^tasks\/self.yaml:\d:.* dependency cycle: self needs self\. /),
    expect.stringMatching(/^tasks\/self.yaml:4:.*"upgrad"\. Did you mean "upgrade"/),
  ]);
});

test("accepts a transform without a prompt", async () => {
  expect((await loadTask({ transform: "true", sandbox: "read-only", changes: { required: true } })).turns).toHaveLength(
    1,
  );
});

test("rejects a transform in a review", async () => {
  expect(await loadErrors({ transform: "true", review: true })).toEqual([
    expect.stringContaining("transform: cannot be combined with review"),
  ]);
});

test("rejects output_schema for a transform without a prompt", async () => {
  const taskWithSchema = { transform: "true", output_schema: { type: "object" } };
  expect(await loadErrors(taskWithSchema)).toEqual([expect.stringContaining("output_schema: requires a prompt")]);
});

test("reads a task file from stdin in addition to other files", async () => {
  const { load, loadErrors } = createRepository({ "tasks/a.yaml": "prompt: x\n" });
  const stdin = Buffer.from("\ufeffprompt: y\r\nneeds: a\r\n---\r\nname: z\r\nprompt: z\r\n");
  expect((await load(["tasks"], { stdin })).map(({ id }) => id)).toEqual(["a", "stdin-1", "z"]);
  expect(await loadErrors([], { stdin: Buffer.alloc(0) })).toEqual([expect.stringMatching(/^stdin:1:1: .* empty/)]);
});
