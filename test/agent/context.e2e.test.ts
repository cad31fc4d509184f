// The content of model requests: the first request, later turns, and compaction.
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { formatPatch, type Step } from "../support/model-server.ts";
import { commitFiles, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const listMessages = (request: any): string[] =>
  request.body.input.filter((item: any) => item.role).map((item: any) => `${item.role}: ${item.content[0].text}`);
const PNG = Buffer.from("89504e470d0a1a0a", "hex");

test("the first request contains permissions, developer instructions, project instructions and skills, environment, prompt", async () => {
  const project = createProject({
    ...{
      "AGENTS.md": "\ufeffROOT\r\n",
      "a/AGENTS.md": "SHADOWED",
      "a/AGENTS.override.md": "NEAR",
      "a/b/TEAM.md": "FALLBACK",
      "a/b/c/AGENTS.md": "BELOW",
    },
    ".agents/skills/ship/SKILL.md": "---\r\ndescription: Use when: shipping\r\n---\r\nBODY",
    ".agents/skills/broken/SKILL.md": "No front matter",
  });
  writeFiles(project.root, { "base.md": "BASE", "global.md": "GLOBAL" });
  const config = {
    context: { base_instructions_file: "base.md", agents_file: "global.md", fallback_names: "TEAM.md" },
  };
  const run = await project.runBatch({
    config,
    task: { prompt: "PROMPT", instructions: "DEVELOPER", cwd: "a/b", checks: "true CHECK" },
  });
  expect(run.requests[0]!.body.instructions).toBe("BASE");
  expect(listMessages(run.requests[0])).toEqual([
    expect.stringMatching(/^developer: <permissions instructions>/),
    "developer: DEVELOPER",
    expect.stringMatching(
      /^user: .*GLOBAL.*\nROOT\n.*NEAR.*FALLBACK.*- ship: Use when: shipping \(.agents\/skills\/ship\/SKILL.md\)$/s,
    ),
    expect.stringMatching(/^user: <environment_context>\n<cwd>.*a\/b<\/cwd>\n<shell>bash.*<branch>main.*true CHECK/s),
    "user: PROMPT",
  ]);
  expect(run.requests[0]!.raw).not.toMatch(/SHADOWED|BELOW|BODY/);
  expect(run.readEvents().find(({ item }) => item?.type === "error").item.message).toContain("broken/SKILL.md");
});

test("the environment message lists the files in cwd, the change rules and the time limits", async () => {
  const run = await createProject({
    "top.txt": "",
    "é/one.txt": "",
    "é/b/two.txt": "",
    "éclair/other.txt": "",
  }).runBatch({
    task: { cwd: "é", changes: { deny: "test" }, limits: { time: "5m", command_time: "1m" } },
  });
  const environment = listMessages(run.requests[0]).at(-2);
  expect(environment).toContain("<files>b/two.txt, one.txt</files>");
  expect(environment).toContain("from the repository's root: `test`.");
  expect(environment).toContain("300 seconds for the task, 60 seconds for a command");
});

test("the first request of a minimal task is under 7400 bytes", async () => {
  expect(Buffer.byteLength((await createProject().runBatch()).requests[0]!.raw)).toBeLessThan(7400);
});

test("truncates the least specific AGENTS.md above max_size, with a notice", async () => {
  const run = await createProject({
    "AGENTS.md": `START${"r".repeat(30_000)}END`,
    "a/AGENTS.md": `${"n".repeat(10_000)}NEAR`,
  }).runBatch({ task: { cwd: "a" } });
  expect(listMessages(run.requests[0])[1]).toMatch(/STARTr{22759}\n\[Cut here.*n{10000}NEAR/s);
  expect(run.readEvents().find(({ item }) => item?.type === "error").item.message).toContain("AGENTS.md was truncated");
});

test("an explicit-only skill is offered in the prompt that names it, after the shared prefix", async () => {
  const skill = "---\ndescription: RESETS\ndisable-model-invocation: true\n---\n";
  const run = await createProject({ ".claude/skills/reset/SKILL.md": skill }).runBatch({
    tasks: { a: { prompt: "THREAD-a: run /reset." }, b: { prompt: "THREAD-b: reset the counter." } },
  });
  const [a, b] = ["a", "b"].map((id) => listMessages(run.requests.find(({ thread }) => thread === id)));
  expect(a!.slice(0, -1)).toEqual(b!.slice(0, -1));
  expect(a!.at(-1)).toContain("RESETS");
  expect(b!.join()).not.toContain("RESETS");
});

test("a missing cwd ends the task before any model request", async () => {
  const run = await createProject().runBatch({ task: { cwd: "nowhere" } });
  expect(run).toMatchObject({ code: 4, requests: [] });
  expect(run.readResult().detail).toMatch(/nowhere.*cwd/s);
});

test("tasks in different repositories share a cache key and the prefix up to the cache breakpoint", async () => {
  const project = createProject({ "AGENTS.md": "RULES" });
  commitFiles(`${project.root}/other`, { "AGENTS.md": "RULES", extra: "" });
  const run = await project.runBatch({
    tasks: {
      a: { prompt: "THREAD-a", checks: "true" },
      b: { prompt: "THREAD-b", checks: ":", repo: `${project.root}/other` },
    },
  });
  const [a, b] = run.requests.map(({ body }) => ({ ...body, input: body.input.slice(0, -2) }));
  expect(a).toEqual(b);
  expect(a.input.at(-1).content.at(-1).prompt_cache_breakpoint).toEqual({ mode: "explicit" });
});

test("sends images from the prompt and from view_image", async () => {
  const project = createProject({ "shot.png": PNG, "fake.png": "text" });
  const script = [{ calls: ["shot.png", "fake.png"].map((path) => ({ call: "view_image", args: { path } })) }];
  const run = await project.runBatch({ task: { images: `${project.repo}/shot.png` }, script });
  const image = { type: "input_image", image_url: `data:image/png;base64,${PNG.toString("base64")}` };
  expect(run.requests[0]!.body.input.at(-1).content[1]).toMatchObject(image);
  expect(run.requests[1]!.body.input.slice(-2)).toMatchObject([
    { output: [image] },
    { output: expect.stringContaining("not a PNG") },
  ]);
});

test("applies a later turn's sandbox mode, cwd and AGENTS.md", async () => {
  const turns = [{ prompt: "Build." }, { prompt: "Look.", cwd: "a", sandbox: { mode: "read-only" } }];
  const script = [
    { shell: "touch early; (until [ -e /tmp/later ]; do sleep 0.05; done; touch sneaked) &" },
    { outputText: "Built." },
    { shell: "touch /tmp/later && sleep 0.3 && pwd; touch late; ls .." },
  ];
  const run = await createProject({ "a/AGENTS.md": "NEAR" }).runBatch({ task: { prompt: undefined, turns }, script });
  expect(listMessages(run.requests[2]).slice(-4).join("\n")).toMatch(
    /^developer: <perm.*read-only.*user: <env.*\/a<\/cwd>.*NEAR.*user: Look.$/s,
  );
  expect(run.requests[3]!.outputs[1]).toMatch(/\/a\n.*Read-only/);
  expect(run.readResult().changes.files.map(({ path }: any) => path)).toEqual(["early"]);
});

test("each request is a prefix of the next for any sequence of steps", async () => {
  const step = fc.constantFrom<Step>(
    ...[
      { shell: "ls; date +%N" },
      { shell: "exit 1" },
      { patch: formatPatch("*** Add File: n", "+x") },
      { patch: "broken" },
      { call: "nothing" },
    ],
    ...[
      { call: "update_plan", args: { plan: [{ step: "One", status: "pending" }] } },
      { calls: [{ shell: "true", callId: "same" }, { outputText: "Hm." }] },
    ],
    ...[
      { outputText: "Thinking.", phase: "commentary" as const },
      { outputText: "Done." },
      { shell: "true", fault: "cut" as const },
    ],
    { status: 429, headers: { "retry-after-ms": "1" } },
  );
  const scripts = await fc.sample(fc.array(step, { minLength: 4, maxLength: 12 }), { seed: 1, numRuns: 10 });
  const createTurns = (taskIndex: number) => [{ prompt: `THREAD-${taskIndex}` }, { prompt: "More.", cwd: "a" }];
  const tasks = Object.fromEntries(
    scripts.map((_, taskIndex) => [
      `t${taskIndex}`,
      { turns: createTurns(taskIndex), checks: "test -e n", limits: { steps: 12 } },
    ]),
  );
  for (const dialect of ["openai", "portable"]) {
    const selectStep = ({ thread }: any, index: number) => scripts[thread]![index] ?? { outputText: "Done." };
    const { requests } = await createProject({ "a/f": "" }).runBatch({
      tasks,
      script: selectStep,
      config: { provider: { dialect } },
    });
    expect(requests.length).toBeGreaterThan(50);
    for (const [taskIndex, { body, thread }] of requests.entries()) {
      const next = requests.slice(taskIndex + 1).find((other) => other.thread === thread)?.body;
      if (next)
        expect(JSON.stringify({ ...next, input: next.input.slice(0, body.input.length) })).toBe(JSON.stringify(body));
    }
  }
});

const smallContextOptions = {
  config: { models: { small: { context_window: 100_000, compact_at: 50_000 } } },
  task: { model: "small", prompt: "TASK", instructions: "RULE" },
};
const plan = { call: "update_plan", args: { plan: [{ step: "PLANNED", status: "in_progress" }] } };

test.each([true, false])(
  "compaction keeps the instructions, the prompt and the plan (endpoint: %s)",
  async (compact) => {
    const script = [
      plan,
      { shell: "echo OLD$((1+1))", tokens: 60_000 },
      ...(compact ? [] : [{ outputText: "NOTES" }]),
      { shell: "ls" },
    ];
    const run = await createProject({ "AGENTS.md": "PROJECT" }).runBatch({
      ...smallContextOptions,
      script,
      modelOptions: { compact },
    });
    const { raw } = run.requests.at(-1)!;
    expect(raw).toMatch(
      new RegExp(`<permissions.*RULE.*PROJECT.*<environment.*TASK.*${compact ? '"compaction"' : "NOTES"}.*PLANNED`),
    );
    expect(raw.match(/PROJECT|TASK/g)).toEqual(["PROJECT", "TASK"]);
    expect(raw).not.toContain("OLD2");
    const spent = run
      .readEvents()
      .flatMap(({ type, usage }) => (type !== "turn.completed" && usage ? [usage.input_tokens] : []));
    expect(spent).toHaveLength(5);
    expect(run.readResult().usage.input_tokens).toBe(spent.reduce((a, b) => a + b));
  },
);

const summarizePrompts = (request: any) => request.raw.match(/FIRST|SECOND|THIRD|Do not do them again/g).join(", ");
const turns = { ...smallContextOptions.task, prompt: undefined, turns: ["FIRST", "SECOND", "THIRD"] };
const [done, full] = [{ outputText: "Done." }, { shell: "true", tokens: 60_000 }];

test.each([true, false])("a compacted history marks the answered prompts (endpoint: %s)", async (compact) => {
  const compactionSteps = compact ? [full] : [full, { outputText: "Notes." }];
  const script = [...compactionSteps, done, ...compactionSteps, done, ...compactionSteps];
  const run = await createProject().runBatch({
    ...smallContextOptions,
    task: turns,
    script,
    modelOptions: { compact },
  });
  expect([...new Set(run.requests.map(summarizePrompts))]).toEqual([
    "FIRST",
    "FIRST, SECOND",
    "FIRST, Do not do them again, SECOND",
    "FIRST, Do not do them again, SECOND, THIRD",
    "FIRST, SECOND, Do not do them again, THIRD",
  ]);
});

test("the next model's history marks the answered prompts", async () => {
  const run = await createProject().runBatch({
    task: { ...turns, model: ["one", "two"], checks: "false", repair_rounds: 0 },
  });
  expect(summarizePrompts(run.requests.at(-1))).toBe("FIRST, SECOND, Do not do them again, THIRD");
});

test.each([
  ["completed", done, "FIRST, Do not do them again, SECOND"],
  ["interrupted", { status: 400 }, "FIRST, SECOND"],
])("a resumed thread marks a prompt as answered only if its turn completed: %s", async (_, step, expected) => {
  const project = createProject();
  await project.runBatch({ task: { prompt: "FIRST", tier: "standard" }, script: [step] });
  const run = await project.runCli(
    ["resume", `${project.out}/job`, "SECOND", "--config", `${project.root}/runner.yaml`],
    {
      script: [{ status: 400, code: "context_length_exceeded" }],
    },
  );
  expect(summarizePrompts(run.requests.at(-1))).toBe(expected);
});

test("truncates tool outputs before compacting a history that overflowed", async () => {
  const run = await createProject().runBatch({
    script: [{ shell: "seq 5000" }, { status: 400, code: "context_length_exceeded" }],
  });
  expect(run.requests).toMatchObject([
    { isCompaction: false, raw: expect.not.stringContaining("4999") },
    { isCompaction: false, raw: expect.stringContaining("4999") },
    { isCompaction: true, raw: expect.not.stringContaining("4999") },
    { isCompaction: false, raw: expect.not.stringContaining("4999") },
  ]);
  expect(run.code).toBe(0);
});

test.each([
  ["stays above the threshold", () => ({ shell: "date +%N >> a.txt", tokens: 60_000 })],
  [
    "overflows again",
    (_: unknown, index: number) =>
      index ? { status: 400, code: "context_length_exceeded" } : { shell: "date >> a.txt" },
  ],
])("a history that %s ends the task rather than looping", async (_, script) => {
  const run = await createProject().runBatch({ ...smallContextOptions, script });
  expect(run.readResult()).toMatchObject({ exit_code: 3, reason: "context_limit", changes: { deletions: 0 } });
  expect(run.requests.filter(({ isCompaction }) => isCompaction)).toHaveLength(1);
});
