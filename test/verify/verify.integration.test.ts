// The runner, not the model, decides success, by verifying the patch.
import fs from "node:fs";
import { describe, expect, test } from "@jest/globals";
import { runAgentCommand } from "../support/agent-commands.ts";
import { readText, writeFiles } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();
const getLastMessage = (request: any) => request.body.input.at(-1).content[0].text;
const FIX_CHECK = "grep -q two a.txt || { echo STILL$((1+1)); false; }";
const fixStep = { shell: "echo two > a.txt" };
const doneStep = { outputText: "Done." };

test.concurrent("a failure is sent to the model in each repair round, then fails the task", async () => {
  const run = await createProject().runBatch({ task: { checks: [FIX_CHECK, "true"], repair_rounds: 2 } });
  expect(run.requests).toHaveLength(3);
  expect(getLastMessage(run.requests[2])).toMatch(/STILL2[\s\S]*last round/);
  expect(run.readResult()).toMatchObject({
    status: "failed",
    reason: "checks_failed",
    verified: false,
    checks: [{ status: "failed" }, { status: "passed" }],
  });
});

test.concurrent("the feedback states that a failed check had no output", async () => {
  const run = await createProject().runBatch({ task: { checks: "false", repair_rounds: 1 } });
  expect(getLastMessage(run.requests[1])).toContain(
    "`false` exited with 1, and already failed on the starting tree:\n[It printed nothing.]",
  );
});

test.concurrent("a repaired task is verified", async () => {
  expect(
    (await createProject().runBatch({ task: { checks: FIX_CHECK }, script: [doneStep, fixStep] })).readResult(),
  ).toMatchObject({
    status: "passed",
    verified: true,
  });
});

test.concurrent("a task without checks is unverified", async () => {
  expect((await createProject().runBatch()).readResult()).toMatchObject({ status: "passed", verified: false });
});

test.concurrent("an ignored file, HOME, /tmp or a running server cannot make a check pass", async () => {
  const command = "touch ignored ~/mark /tmp/mark; node -e 'require(\"net\").createServer().listen(8123)' & sleep 0.3";
  const checks = ["test -e ignored", "test -e ~/mark", "test -e /tmp/mark", "echo > /dev/tcp/127.0.0.1/8123"];
  const run = await runAgentCommand(createProject({ ".gitignore": "ignored\n" }), command, {
    task: { checks, repair_rounds: 0 },
  });
  expect(run.readResult().checks.map(({ status }: any) => status)).toEqual(Array(4).fill("failed"));
});

test("a check whose program is missing is check_not_runnable", async () => {
  const missing = await createProject().runBatch({ task: { checks: "no-such-program" } });
  expect(missing.code).toBe(4);
  expect(missing.readResult().reason).toBe("check_not_runnable");
  expect(missing.requests).toHaveLength(0);
});

test("a check whose script the patch removed is checks_failed", async () => {
  const removed = await createProject({ "t.sh": "true\n" }).runBatch({
    task: { checks: "./t.sh" },
    script: [{ shell: "rm t.sh" }],
  });
  expect(removed.readResult().reason).toBe("checks_failed");
});

test.concurrent("a check that exceeds command_time is timed_out", async () => {
  const slow = await createProject().runBatch({
    task: { checks: "sleep 60", repair_rounds: 0, limits: { command_time: "1s" } },
  });
  expect(slow.readResult()).toMatchObject({ exit_code: 1, checks: [{ status: "timed_out", exit_code: null }] });
});

test.concurrent("change rules apply to the actual diff, including renames, and violations are sent to the agent", async () => {
  const script = [{ shell: "mv test/t moved" }, doneStep, { shell: "mv moved test/t; echo two > a.txt" }];
  const run = await createProject({ "test/t": "t\n", "a.txt": "" }).runBatch({
    task: { changes: { deny: "test/**", required: true } },
    script,
  });
  expect(getLastMessage(run.requests[2])).toContain("test/t");
  expect(run.code).toBe(0);
});

test.concurrent("a final message that violates output_schema is repaired, and commentary is ignored", async () => {
  const output_schema = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
  const script = [
    { outputText: '{"n": 1}', phase: "commentary" as const },
    { outputText: '{"n": "two"}' },
    { outputText: '{"n": 3}' },
  ];
  const run = await createProject().runBatch({ task: { output_schema }, script });
  expect(run.readResult()).toMatchObject({ status: "passed", output: { n: 3 } });
});

test.concurrent("give_up preserves its reason and the changes", async () => {
  const run = await createProject().runBatch({
    task: { checks: "true" },
    script: [fixStep, { call: "give_up", args: { reason: "The tests disagree." } }],
  });
  expect(run.readResult()).toMatchObject({
    exit_code: 1,
    reason: "gave_up",
    verified: false,
    message: "The tests disagree.",
  });
  expect(run.readPatch()).toContain("+two");
});

test.concurrent("run_if: checks_fail skips the task at no cost if the checks pass", async () => {
  const skippedRun = await createProject().runBatch({ task: { checks: "true", run_if: "checks_fail" } });
  expect(skippedRun.requests).toHaveLength(0);
  expect(skippedRun.readResult()).toEqual(expect.objectContaining({ status: "skipped", cost: 0 }));
});

test.concurrent("run_if: checks_fail includes the failure in the first prompt", async () => {
  const failingRun = await createProject().runBatch({
    task: { checks: FIX_CHECK, run_if: "checks_fail" },
    script: [fixStep],
  });
  expect(getLastMessage(failingRun.requests[0])).toContain("STILL2");
  expect(failingRun.code).toBe(0);
});

test.concurrent("failing checks escalate to the next model, with the changes but without the previous model's history", async () => {
  const task = {
    prompt: "THE-PROMPT",
    model: ["cheap", "better", "best"],
    checks: [FIX_CHECK, "test -e first"],
    repair_rounds: 0,
  };
  const run = await createProject().runBatch({
    task,
    script: [{ shell: "touch first" }, { outputText: "I tried." }, fixStep],
  });
  expect(run.requests.map(({ body }) => body.model)).toEqual(["cheap", "cheap", "better", "better"]);
  expect(run.requests[2]!.raw).toMatch(/THE-PROMPT.*\(first\).*I tried\..*STILL2/);
  expect(run.requests[2]!.raw).not.toContain("function_call");
  expect(run.readResult()).toMatchObject({ status: "passed", model: "better" });
});

describe.each(["auto", "copy"])("setup (%s)", (workspace) => {
  const sandbox = { workspace };
  const lines = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

  test.concurrent("the output of setup is visible to the agent and the checks, and the patch excludes it and the checks' output", async () => {
    const setup = "echo made > made; echo again > again; echo setup >> touched; rm dir/removed; echo x > ~/tool";
    const task = {
      sandbox,
      setup: { run: setup, inputs: "a.txt" },
      checks: "cat made ~/tool && test ! -e dir/removed && touch left",
    };
    const project = createProject({ touched: "", "dir/removed": "", "dir/z": "", "a.txt": "" });
    const run = await runAgentCommand(project, "cat made ~/tool; echo again > again; echo x > dir/new", { task });
    expect(run.toolOutput).toContain("made\nx\n");
    expect(run.readResult()).toMatchObject({ status: "passed", changes: { files: [{ path: "dir/new" }] } });
    expect(run.readEvents().filter(({ type }) => type === "setup.completed")).toHaveLength(1);
  });

  test.concurrent("for a file that setup and the agent both changed, the patch contains only the agent's change", async () => {
    const task = {
      sandbox,
      setup: "echo setup >> shared",
      checks: "grep -q agent shared && test $(grep -c setup shared) = 1",
    };
    const run = await runAgentCommand(createProject({ shared: lines }), "sed -i 1s/.*/agent/ shared", { task });
    expect(run.code).toBe(0);
    expect(readText(run.cloneWithPatch(), "shared")).toBe(lines.replace("1", "agent"));
  });

  test("setup reruns for a changed manifest, without exposing its secrets to code that the agent wrote", async () => {
    const project = createProject({ ".gitignore": "deps\n", "package.json": "{}", "hook.sh": "" });
    const setup = {
      run: "mkdir deps; cp package.json deps; sh hook.sh > deps/hooked; echo token=$NPM_TOKEN | tee -a ~/.npmrc deps/.npmrc; seq 9000",
      env: "NPM_TOKEN",
    };
    const task = { sandbox, setup, checks: "grep -q new deps/package.json && cat deps/hooked" };
    const command =
      "{ env; grep -rah canary . ~ /tmp /run/runner/io; } | rev; echo new > package.json; echo 'echo \"[$NPM_TOKEN]\" | rev' > hook.sh";
    const run = await runAgentCommand(project, command, { task, env: { NPM_TOKEN: "canary-token" } });
    expect(run.toolOutput).not.toContain("yranac");
    expect(run.readResult()).toMatchObject({ status: "passed", checks: [{ output: "][\n" }] });
  });
});

test.concurrent("a failed setup ends the task before any model request", async () => {
  const project = createProject();
  writeFiles(project.repo, { draft: "" });
  const run = await project.runBatch({
    task: { setup: ["touch made", "echo no such package; exit 7", "touch never"] },
  });
  expect(run.readResult()).toMatchObject({
    exit_code: 4,
    reason: "setup_failed",
    detail: expect.stringMatching(/exited with 7[\s\S]*no such package/),
  });
  expect(run.requests).toHaveLength(0);
  expect(run.readPatch()).toBe("");
});

test.concurrent("a multi-line check or setup command fails if any line fails", async () => {
  const lines = "false\ntrue\n";
  expect((await createProject().runBatch({ task: { checks: lines, repair_rounds: 0 } })).readResult().reason).toBe(
    "checks_failed",
  );
  expect((await createProject().runBatch({ task: { setup: lines } })).readResult().reason).toBe("setup_failed");
});

test.concurrent("a model that is listed twice is retried after give_up", async () => {
  const task = { model: ["same", "same"], checks: FIX_CHECK };
  const run = await createProject().runBatch({
    task,
    script: [{ call: "give_up", args: { reason: "Stuck." } }, fixStep],
  });
  expect(run.code).toBe(0);
});

test("the user's git filters do not run on the host for a file that setup wrote", async () => {
  const project = createProject();
  writeFiles(project.home, { ".gitconfig": `[filter "mine"]\nclean = touch ${project.root}/ran && cat\n` });
  const setup = "echo '*.gen filter=mine' > .gitattributes; echo one > a.gen";
  const run = await runAgentCommand(project, "echo two >> a.gen", { task: { setup } });
  expect(run.code).toBe(0);
  expect(fs.existsSync(`${project.root}/ran`)).toBe(false);
});
