import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { loadTasksFromSpec } from "../../src/task/load-tasks.ts";
import { useTaskRepositories } from "./support.ts";

const { createRepository, createRepositoryWithTask, loadTask } = useTaskRepositories();

test("paths are relative to the task file", async () => {
  const files = {
    "prompts/p.md": "\ufeffOne\r\nTwo\r\n",
    "tasks/s.json": '{"type": "object", "maxProperties": 2}',
    "docs/a.png": "",
  };
  const loadedTask = await loadTask(
    "prompt_file: ../prompts/p.md\noutput_schema: s.json\nimages: ../docs/a.png",
    files,
  );
  expect(loadedTask).toMatchObject({
    turns: [{ prompt: "One\nTwo", images: ["docs/a.png"] }],
    outputSchema: { type: "object", maxProperties: 2 },
  });
});

test("embeds an image as a data URL if the task runs on another repository", async () => {
  const loadedTask = await loadTask("prompt: x\nrepo: https://example.com/a.git\nimages: a.jpg", {
    "tasks/a.jpg": "abc",
  });
  expect(loadedTask.turns[0]!.images).toEqual(["data:image/jpeg;base64,YWJj"]);
});

test.each([
  ["prompt_file: ../../outside.md", /outside this project/],
  ["prompt_file: out.md", /outside this project/],
  ["prompt_file: up/outside.md", /outside this project/],
  ["prompt_file: env.md", /hidden files/],
  ["prompt_file: ../.git/config", /hidden files/],
  ["prompt_file: ../deploy.pem", /must end in/],
  ["prompt_file: gone.md", /no such file/],
  ["prompt: x\noutput_schema: ../account.json", /not a JSON Schema/],
  ["prompt: x\nimages: ../../outside.png", /outside this project/],
  ["prompt: x\nimages: ../deploy.pem", /unsupported image format/],
  ["prompt: x\nimages: gone.png", /no such image/],
])("the host does not read %j", async (text, message) => {
  const secrets = ["../outside.md", "../outside.png", ".env", "deploy.pem"].map((name) => [name, "CANARY"]);
  const { cwd, loadErrors } = createRepositoryWithTask(text, {
    ...Object.fromEntries(secrets),
    "account.json": { type: "service_account", key: "CANARY" },
  });
  for (const [link, target] of Object.entries({ "out.md": "../../outside.md", up: "../..", "env.md": "../.env" })) {
    fs.symlinkSync(target, path.join(cwd, "tasks", link));
  }
  const lines = await loadErrors(["tasks/job.yaml"]);
  expect(lines).toEqual([expect.stringMatching(message)]);
  expect(lines[0]).not.toContain("CANARY");
});

test("the operator may reference any file", async () => {
  const { cwd, readConfig } = createRepository({ "../PROMPT": "Hello" });
  expect(await loadTasksFromSpec({ prompt_file: "../PROMPT" }, { cwd, config: readConfig() })).toMatchObject([
    { turns: [{ prompt: "Hello" }] },
  ]);
});

function createTrustedCopy(job: string) {
  const createTaskFiles = (word: string, root: string) => ({
    [`${root}tasks/job.yaml`]: `name: ${word}\n${job}`,
    [`${root}tasks/p.md`]: word,
  });
  const repository = createRepository({
    ...createTaskFiles("HEAD", ""),
    ...createTaskFiles("BASE", "../copy/"),
    "sub/a.png": "",
    "../outside.md": "prompt: CANARY",
  });
  return { ...repository, trustedCopy: { files: path.join(repository.cwd, "../copy"), repo: repository.cwd } };
}

test("with a trusted copy, files come from it and the task runs on the checkout", async () => {
  const { cwd, readConfig, load, trustedCopy } = createTrustedCopy(
    "prompt_file: p.md\nrepo: ../sub\nimages: ../sub/a.png",
  );
  const expected = [{ id: "BASE", repo: path.join(cwd, "sub"), turns: [{ prompt: "BASE", images: ["sub/a.png"] }] }];
  for (const pattern of ["tasks/*.yaml", "tasks", path.join(cwd, "tasks/job.yaml"), path.join(cwd, "tasks/*.yaml")]) {
    expect(await load([pattern], { trustedCopy })).toMatchObject(expected);
  }
  expect(await load(["tasks"], { trustedCopy, cwd: trustedCopy.files })).toMatchObject(expected);
  const fromInputs = await loadTasksFromSpec(
    { prompt_file: path.join(cwd, "tasks/p.md") },
    { cwd, config: readConfig(), trustedCopy },
  );
  expect(fromInputs).toMatchObject([{ repo: cwd, turns: [{ prompt: "BASE" }] }]);
});

test("rejects a symlink that points outside the trusted copy", async () => {
  const { loadErrors, trustedCopy } = createTrustedCopy("prompt_file: head.md");
  fs.symlinkSync("../../repo/tasks/p.md", path.join(trustedCopy.files, "tasks/head.md"));
  fs.symlinkSync("../../outside.md", path.join(trustedCopy.files, "tasks/link.yaml"));
  const expectedError = expect.stringContaining("symlink points outside the repository");
  expect(await loadErrors(["tasks/job.yaml", "tasks/link.yaml"], { trustedCopy })).toEqual([
    expectedError,
    expectedError,
  ]);
});
