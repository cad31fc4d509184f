import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { useProjects } from "../support/project.ts";

const createProject = useProjects();

test("every command's help has an example", async () => {
  const project = createProject();
  const { stdout } = await project.runCli(["--help"]);
  const commands = [...stdout.split("Options:")[0]!.matchAll(/^ {2}runner (\w+)/gm)].map((match) => match[1]!);
  expect(commands).toEqual(expect.arrayContaining(["batch", "exec", "resume", "worker"]));
  for (const command of commands) {
    const help = await project.runCli([command, "--help"]);
    expect({ command, ...help }).toMatchObject({ command, code: 0, stdout: expect.stringContaining("Examples:") });
  }
});

test("--version and the transcript name the changelog's latest release", async () => {
  const project = createProject();
  const [, version] = /^## (.*)/m.exec(fs.readFileSync(new URL("../../CHANGELOG.md", import.meta.url), "utf8"))!;
  expect((await project.runCli(["--version"])).stdout).toBe(`${version}\n`);
  const { readEvents } = await project.runBatch({ task: { transform: "true" } });
  expect(readEvents()[0]).toMatchObject({ type: "thread.started", runner_version: version });
});

test.each([
  [[], "A command is required"],
  [["bacth"], "Did you mean batch"],
  [["batch"], "--help"],
  [["batch", "t.yaml", "--aply"], "Unknown argument: aply"],
  [["batch", "t.yaml", "--concurrency", "1.5"], "--concurrency must be a positive integer"],
  [["batch", "t.yaml", "--max-cost", "lots"], "--max-cost must be a positive number"],
  [["batch", "t.yaml", "--out", ""], "empty value"],
  [["batch", "t.yaml", "--resume"], "needs --out"],
  [["batch", "t.yaml", "--replay", "missing"], "no directory missing"],
  [["batch", "missing.yaml"], "missing.yaml"],
  [["worker", "--queue", "localhost"], "Redis URL"],
])("runner %j exits with 2", async (args, message) => {
  const run = await createProject({ "t.yaml": "prompt: Work." }).runCli(args);
  expect(run).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining(message) });
});

test("a local server needs no key", async () => {
  const run = await createProject().runBatch({ env: { OPENAI_API_KEY: undefined } });
  expect(run.code).toBe(0);
  expect(run.requests).toHaveLength(1);
});

test.each([
  [["batch"], "A file or directory argument is required"],
  [["exec", "fix", "the", "tests"], "Quote a prompt"],
])("%j prints a usage hint", async (args, hint) => {
  expect(await createProject().runCli(args)).toMatchObject({ code: 2, stderr: expect.stringContaining(hint) });
});
