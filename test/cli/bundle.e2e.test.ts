import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { isBuiltin } from "node:module";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { CLI, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const DIST = path.dirname(CLI);
// `_absent` replaces optional packages, and throws like a missing module.
const chunks = fs.readdirSync(DIST).filter((name) => name.endsWith(".chunk.js") && !name.startsWith("_absent"));

/** Records every package resolution, because libraries swallow the resulting error. */
const RESOLUTION_LOGGER = `const Module = require("node:module");
const resolve = Module._resolveFilename;
Module._resolveFilename = function (name, ...rest) {
  if (!Module.isBuiltin(name) && !name.startsWith("./") && !name.startsWith(__dirname))
    require("node:fs").appendFileSync(__dirname + "/sought", name + "\\n");
  return resolve.call(this, name, ...rest);
};`;

function installBundle() {
  const project = createProject({
    "a.txt": "one\n",
    "tasks/job.yaml": { prompt: "Go.", ref: "main", changes: { allow: "*.txt" }, output_schema: { type: "object" } },
    "runner.yaml": { policy: { commands: { deny: "git push" } } },
  });
  const dist = path.join(project.root, "dist");
  fs.cpSync(DIST, dist, { recursive: true });
  writeFiles(project.root, { "watch.cjs": RESOLUTION_LOGGER, sought: "" });
  return { ...project, dist, env: { ...project.env, NODE_OPTIONS: `--require ${project.root}/watch.cjs` } };
}

test("a copy of dist/ runs a directory of tasks without resolving any package", async () => {
  const { runCli, dist, env, out, root } = installBundle();
  const options = {
    program: path.join(dist, "cli.js"),
    env,
    script: [{ shell: "echo two > a.txt" }, { outputText: "{}" }],
  };
  const run = await runCli(["batch", "tasks", "--only", "j*", "--out", out], options);
  const report = await runCli(["report", out], options);
  expect(run.code).toBe(0);
  expect(report.code).toBe(0);
  expect(readText(root, "sought")).toBe("");
  expect(readText(out, "job/changes.patch")).toContain("+two");
});

test("every chunk in a copy of dist/ loads without resolving any package", () => {
  const { dist, env, root } = installBundle();
  const script = "for (const name of process.argv.slice(1)) require('./' + name); console.log('loaded')";
  // Some chunks start the Action, which has no inputs and exits immediately.
  const { stdout } = spawnSync(process.execPath, ["-e", script, ...chunks], { cwd: dist, env, encoding: "utf8" });
  expect(stdout).toContain("loaded");
  expect(readText(root, "sought")).toBe("");
});

test("no code in dist/ requires a package", () => {
  const files = fs.readdirSync(DIST).filter((name) => name.endsWith(".js"));
  // Ajv's code generation templates contain `require` calls inside string literals.
  const calls = files.flatMap((name) => [
    ...readText(DIST, name).matchAll(/(?<![`'])\brequire\(["`]([^."`][^"`]*)["`]\)/g),
  ]);
  expect(calls.length).toBeGreaterThan(0);
  expect(calls.map(([, name]) => name!).filter((name) => !isBuiltin(name))).toEqual([]);
});
