import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "@jest/globals";
import { commitFiles, git, useProjects } from "./support/project.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const createProject = useProjects();

test("the demo fixes its example in a fresh clone without an API key or node_modules, and leaves the clone clean", () => {
  const { root, repo, home } = createProject();
  for (const name of ["package.json", "dist", "scripts", "tasks"]) {
    fs.cpSync(path.join(ROOT, name), path.join(repo, name), { recursive: true });
  }
  commitFiles(repo);

  const env = { PATH: process.env.PATH, HOME: home, TMPDIR: root, npm_config_update_notifier: "false" };
  const run = spawnSync("npm", ["run", "demo"], { cwd: repo, env, encoding: "utf8" });

  expect(run).toMatchObject({ status: 0 });
  expect(run.stdout).toContain("the replies are recorded, and were written by a model");
  expect(run.stdout + run.stderr).toMatch(/passed +lost-cent +verified/);
  expect(run.stdout).toContain("-  return weights.map((weight) => Math.round(");
  expect(git(repo, "status", "--porcelain", "--ignored")).toBe("");
});
