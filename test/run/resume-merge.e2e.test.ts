import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { git, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const BLOCK = "a\nb\nc\nport: 80\nd\ne\nf\n";
const SERVICES = `uncommitted-value\nadmin:\n${BLOCK}web:\n${BLOCK}end\n`;
const HEADER = "# comment\n".repeat(8);

test("resuming merges the patch into an untracked file that was edited since, with no copy in the output", async () => {
  const project = createProject();
  writeFiles(project.repo, { "services.yaml": SERVICES });
  await project.runBatch({
    tasks: { port: { prompt: "Change the port of web." } },
    script: [{ shell: "sed -i 14s/80/90/ services.yaml" }, { outputText: "Done." }],
  });
  const outputFiles = fs.readdirSync(project.out, { recursive: true, withFileTypes: true }).filter((f) => f.isFile());
  expect(outputFiles.filter((file) => readText(file.parentPath, file.name).includes("uncommitted-value"))).toEqual([]);

  writeFiles(project.repo, { "services.yaml": HEADER + SERVICES });
  const args = ["resume", path.join(project.out, "port"), "More.", "--apply"];
  expect(await project.runCli(args, { script: [{ outputText: "Done." }] })).toMatchObject({ code: 0 });
  expect(readText(project.repo, "services.yaml")).toBe(HEADER + SERVICES.replace(/80(?=\nd\ne\nf\nend)/, "90"));
});

test("a pure rename conflicts with another file at its new path", async () => {
  const project = createProject({ "old.txt": "one\n" });
  const run = await project.runBatch({
    tasks: {
      replace: { transform: "rm old.txt; echo unrelated >new.txt" },
      rename: { transform: "mv old.txt new.txt" },
      both: { needs: ["replace", "rename"], transform: "touch x" },
    },
  });
  expect(run.readResult("both")).toMatchObject({ reason: "apply_failed", detail: expect.stringContaining("new.txt") });
});

test("--resume runs a dependent task again when the checkout under its applied prerequisite has changed", async () => {
  const project = createProject({ "a.txt": "one\n", state: "good\n" });
  const tasks = {
    first: { transform: "echo two >a.txt" },
    second: { needs: "first", prompt: "Fix it.", run_if: "checks_fail", checks: "grep good state", repair_rounds: 0 },
  };
  await project.runBatch({ tasks, args: ["--apply"] });
  writeFiles(project.repo, { state: "bad\n" });
  git(project.repo, "commit", "-qam", "Break the check");
  const run = await project.runBatch({ tasks, args: ["--resume"], script: [{ outputText: "Done." }] });
  expect(run.readResult("second")).toMatchObject({ status: "failed" });
});
