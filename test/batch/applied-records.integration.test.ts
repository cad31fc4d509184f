import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { archiveAppliedPatch } from "../../src/batch/apply/applied-records.ts";
import type { Task } from "../../src/task/task.ts";
import { git, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("archives an applied patch without overwriting an archive when the numbers have a gap", async () => {
  const { repo, env } = createProject();
  writeFiles(repo, { "a.txt": "changed\n" });
  const patch = `${git(repo, "diff")}\n`;
  const directory = path.join(repo, "../task-output");
  writeFiles(directory, { "changes.patch": patch, "applied-2.patch": "previous patch\n" });

  await archiveAppliedPatch({ repo } as Task, directory, env);

  const readFile = (name: string) => fs.readFileSync(path.join(directory, name), "utf8");
  expect(Object.fromEntries(fs.readdirSync(directory).map((name) => [name, readFile(name)]))).toEqual({
    "applied-2.patch": "previous patch\n",
    "applied-3.patch": patch,
    "changes.patch": "",
  });
});
