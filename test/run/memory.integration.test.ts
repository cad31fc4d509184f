import { expect, test } from "@jest/globals";
import { API_KEY, git } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const task = { memory: true };
const createNoteCall = (key: string, text: string) => ({ call: "remember", args: { key, text } });
const DONE = { outputText: "Done." };

test.concurrent("a failed run's notes reach the next run, masked and untrusted, after the shared prefix", async () => {
  const { runBatch } = createProject();
  const first = await runBatch({
    task,
    script: [createNoteCall("cursor", `STOPPED_AT ${API_KEY}`), { call: "give_up", args: { reason: "No." } }],
  });
  expect(first.readResult()).toMatchObject({ status: "failed", memory_updates: [{ text: "STOPPED_AT ***" }] });

  const second = await runBatch({ task, script: [DONE] });
  const [before, after] = [first, second].map(({ requests }) => requests[0]!.body);
  expect(JSON.stringify(after.input.at(-1))).toMatch(/Do the work.*<untrusted_memory_.*STOPPED_AT \*\*\*/);
  expect(after.tools).toEqual(before.tools);
  expect(after.input.slice(0, -1)).toEqual(before.input.slice(0, -1));
});

test.concurrent("a note over the limit is refused with the limit, and fits once another is deleted", async () => {
  const [first, second] = ["a", "b"].map((key) => createNoteCall(key, key.repeat(5000)));
  const run = await createProject().runBatch({
    task,
    script: [first!, second!, createNoteCall("a", ""), second!, DONE],
  });
  expect(run.requests.at(-1)!.outputs).toEqual([
    expect.stringMatching(/^Saved/),
    expect.stringMatching(/^Not saved: memory is limited to 8000 bytes.*10002 bytes/),
    expect.stringMatching(/^Deleted/),
    expect.stringMatching(/^Saved/),
  ]);
});

test.concurrent("concurrent batches and their items all keep their notes", async () => {
  const { runBatch, root } = createProject();
  let noteCount = 0;
  const runItems = (batch: string) =>
    runBatch({
      task: { ...task, for_each: "seq 2", prompt: "Check {{ item }}." },
      out: `${root}/out-${batch}`,
      script: ({ outputs }) => (outputs.length ? DONE : createNoteCall(`NOTE_${++noteCount}`, "Seen.")),
    });
  await Promise.all([runItems("a"), runItems("b")]);
  const { requests } = await runBatch({ task, script: [DONE] });
  expect(requests[0]!.raw.match(/NOTE_\w+/g)?.sort()).toEqual(["NOTE_1", "NOTE_2", "NOTE_3", "NOTE_4"]);
});

test.concurrent("a run on a pull request's ref reads the notes and has no tool to write them", async () => {
  const { runBatch, repo } = createProject();
  await runBatch({ task, script: [createNoteCall("a", "KNOWN"), DONE] });
  git(repo, "update-ref", "refs/pull/7/head", "HEAD");
  const run = await runBatch({
    task: { ...task, ref: "refs/pull/7/head" },
    script: [createNoteCall("a", "FORK"), DONE],
  });
  expect(run.requests[0]!.raw).toContain("KNOWN");
  expect(run.readResult()).not.toHaveProperty("memory_updates");
});

test.concurrent("a new note does not cause a model call on an unchanged tree", async () => {
  const { runBatch } = createProject();
  const options = { task: { ...task, publish: { pull_request: true } }, args: [] };
  await runBatch({ ...options, script: [createNoteCall("a", "Nothing to fix."), DONE, DONE] });
  const run = await runBatch(options);
  expect(run.readResult().reason).toBe("nothing_new");
  expect(run.requests).toEqual([]);
});
