import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { API_KEY, git, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const edit = { shell: "echo two > a.txt" };
const getPrompt = (run: any) => run.requests[0].body.input.at(-1).content[0].text;

test("exec changes the checkout and prints the final message, with stdin left open", async () => {
  const project = createProject();
  const args = ["exec", "-m", "my-model", "--check", "grep two a.txt", "-o", "../last.txt", "Fix it"];
  const run = await project.runCli(args, { script: [edit, { outputText: "Fixed." }] });
  expect(run).toMatchObject({ code: 0, stdout: "Fixed.\n" });
  expect(readText(project.root, "last.txt")).toBe("Fixed.");
  expect(run.requests[0]!.body.model).toBe("my-model");
  expect(git(project.repo, "status", "--porcelain")).toBe(" M a.txt");
});

test.each([
  [["-"], "\ufeffFrom {{ stdin }}\n", "From {{ stdin }}"],
  [[], "From stdin", "From stdin"],
  [["007"], "Not read", "007"],
  [["true"], "Not read", "true"],
  [["--", "--force is broken"], "Not read", "--force is broken"],
])("exec %j with %j on stdin sends the prompt %j", async (args, stdin, prompt) => {
  const run = await createProject().runCli(["exec", ...args], { stdin });
  expect(run).toMatchObject({ code: 0, stderr: expect.any(String) });
  expect(getPrompt(run)).toContain(prompt);
  expect(run.requests[0]!.raw).not.toContain("Not read");
});

test("applies a patch that fails its check, but never a patch that contains a secret", async () => {
  const project = createProject();
  const failed = await project.runCli(["exec", "--check", "false", "Try"], { script: [edit] });
  expect(failed.code).toBe(1);
  expect(readText(project.repo, "a.txt")).toBe("two\n");

  for (const finalStep of [{ outputText: "Done." }, { status: 400 }]) {
    const leaky = await project.runCli(["exec", "Try"], { script: [{ shell: `echo ${API_KEY} > a.txt` }, finalStep] });
    expect(leaky.code).not.toBe(0);
    expect(readText(project.repo, "a.txt")).toBe("two\n");
  }
});

test("passes -C, -i, --output-schema and --add-dir to the task", async () => {
  const project = createProject({ "sub/a.txt": "one\n" });
  writeFiles(project.root, {
    "shot.png": "made up",
    "schema.json": { type: "object", required: ["ok"] },
    "extra/keep": "",
  });
  const flags = ["-C", "repo/sub", "-i", "shot.png", "--output-schema", "schema.json", "--add-dir", "extra"];
  const script = [
    { shell: `echo two | tee a.txt ${project.root}/extra/b.txt` },
    { outputText: "No JSON" },
    { outputText: '{"ok":1}' },
  ];
  const run = await project.runCli(["exec", ...flags, "Look"], { cwd: project.root, script });
  expect(run).toMatchObject({ code: 0, stdout: '{"ok":1}\n' });
  expect(run.requests[0]!.raw).toContain(`data:image/png;base64,${btoa("made up")}`);
  expect(readText(project.repo, "sub/a.txt")).toBe("two\n");
  expect(readText(project.root, "extra/b.txt")).toBe("two\n");
});

test("resume warns of the previous --add-dir, and grants it only if it is passed again", async () => {
  const project = createProject();
  const extraDirectory = `${project.root}/extra`;
  fs.mkdirSync(extraDirectory);
  await project.runCli(["exec", "--add-dir", extraDirectory, "--out", project.out, "Go"], {
    script: [{ outputText: "Done." }],
  });
  const runResume = (fileName: string, ...flags: string[]) =>
    project.runCli(["resume", project.out, "Write", ...flags], {
      script: [{ shell: `touch ${extraDirectory}/${fileName}` }, { outputText: "Done." }],
    });

  expect((await runResume("denied")).stderr).toContain(`could write to ${extraDirectory}.`);
  expect((await runResume("granted", "--add-dir", extraDirectory)).stderr).not.toContain("could write to");
  expect(fs.readdirSync(extraDirectory)).toEqual(["granted"]);
});

test("a directory outside a git repository requires --skip-git-repo-check", async () => {
  const project = createProject();
  fs.rmSync(path.join(project.repo, ".git"), { recursive: true });
  const refused = await project.runCli(["exec", "Edit"]);
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining("--skip-git-repo-check") });
  const run = await project.runCli(["exec", "--skip-git-repo-check", "Edit"], { script: [edit] });
  expect(run.code).toBe(0);
  expect(readText(project.repo, "a.txt")).toBe("two\n");
  expect(fs.readdirSync(project.repo)).toEqual(["a.txt"]);
});

test.each([
  [["-s", "danger-full-access", "Go"], "policy"],
  [["-s", "read-only", "--add-dir", "../home", "Go"], "read-only"],
  [["-o", "missing/last.txt", "Go"], "-o"],
  [["-C", "missing", "Go"], "no such directory"],
  [["-"], "empty"],
])("exec %j is rejected before any model request", async (args, message) => {
  const run = await createProject().runCli(["exec", ...args], { stdin: "" });
  expect(run).toMatchObject({ code: 2, requests: [], stderr: expect.stringContaining(message) });
});

test("escapes workflow commands in the agent's message only in a GitHub job", async () => {
  const outputText = "::add-mask::x\nSee ##[error]this";
  const runExec = (env: Record<string, string>, ...flags: string[]) =>
    createProject().runCli(["exec", ...flags, "Go"], { env, script: [{ outputText }] });
  const jobEnv = { GITHUB_ACTIONS: "true" };
  const [plain, text, json] = await Promise.all([runExec({}), runExec(jobEnv), runExec(jobEnv, "--json")]);
  expect(plain.stdout).toBe(`${outputText}\n`);
  expect(text.stdout).toBe(": :add-mask::x\nSee # #[error]this\n");
  expect(json.stdout + json.stderr + text.stderr).not.toMatch(/^\s*::|##\[/m);
  expect(JSON.parse(json.stdout.trim().split("\n").at(-1)!).message).toBe(outputText);
});

test("escaping in a GitHub job preserves the value of structured output", async () => {
  const project = createProject({ "schema.json": { type: "object" } });
  const script = [{ outputText: '{"text": "##[error]"}' }];
  const run = await project.runCli(["exec", "--output-schema", "schema.json", "Go"], {
    env: { GITHUB_ACTIONS: "true" },
    script,
  });
  expect(run.stdout).not.toContain("##[");
  expect(JSON.parse(run.stdout)).toEqual({ text: "##[error]" });
});
