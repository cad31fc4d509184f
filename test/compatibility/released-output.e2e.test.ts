import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "@jest/globals";
import { getStatuses, listThreads } from "../support/batches.ts";
import { createAuditReply } from "../support/model-steps.ts";
import { type CliOptions, git, type Project, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

/** Sets a fixed date on the project's commit, so that its id matches the fixtures. */
function pinCommitId({ repo }: Project) {
  const date = "2027-01-01T00:00:00Z";
  const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
  execFileSync("git", [...identity, "commit", "-q", "--amend", "--no-edit", "--date", date], {
    cwd: repo,
    env: { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: "1", GIT_COMMITTER_DATE: date },
  });
}

/** Creates the project in which the release ran, with its task files and its output directory. */
function restoreProject(release: string, runName: "batch" | "applied") {
  const project = createProject({ "a.txt": "one\n" });
  pinCommitId(project);
  const fixture = path.join(import.meta.dirname, "fixtures", release, runName);
  for (const entry of fs.readdirSync(fixture, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile()) continue;
    const file = path.join(entry.parentPath, entry.name);
    writeFiles(project.root, {
      [path.relative(fixture, file)]: readText(file).replaceAll("/fixture-root", project.root),
    });
  }
  writeFiles(project.root, { "runner.yaml": { provider: { dialect: "openai" } } });
  const runWithConfig = (args: string[], options?: CliOptions) =>
    project.runCli([...args, "--config", path.join(project.root, "runner.yaml")], options);
  const runSavedTasks = (flags: string[], options?: CliOptions) =>
    runWithConfig(["batch", path.join(project.root, "tasks"), ...flags], options);
  return { ...project, output: project.openOutput(), runWithConfig, runSavedTasks };
}

/** Returns a model script that runs `command` and then ends its turn. */
const createCommandScript = (command: string): CliOptions => ({
  script({ isAudit }, index) {
    if (isAudit) return createAuditReply();
    return index === 0 ? { shell: command } : { outputText: "Done." };
  },
});

const listAddedLines = (patch: string) => patch.match(/(?<=^\+)\w.*/gm);
const mapToPassed = (ids: string[]) => Object.fromEntries(ids.map((id) => [id, "passed"]));

describe.each([
  { release: "506211c", appliedIds: ["finished"] },
  { release: "2bfe12d", appliedIds: ["finished", "dependent"] },
])("output of $release", ({ release, appliedIds }) => {
  const passedIds = [...appliedIds, "resumed"];

  test("report rebuilds every field of the summary", async () => {
    const { runCli, out, output } = restoreProject(release, "batch");
    const { tasks, totals } = output.readSummary();
    fs.rmSync(path.join(out, "summary.json"));
    expect(await runCli(["report", out])).toMatchObject({ code: 0 });
    const indexById = (results: any[]) => Object.fromEntries(results.map((result) => [result.id, result]));
    expect(indexById(output.readSummary().tasks)).toMatchObject(indexById(tasks));
    expect(output.readSummary().totals).toMatchObject(totals);
    expect(readText(out, "report.html")).toContain("<html");
  });

  test("report shows the follow-up prompt in its position in the transcript", async () => {
    const { runCli, out } = restoreProject(release, "batch");
    expect(await runCli(["report", path.join(out, "resumed")])).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/Write the file.*Wrote resumed\.txt.*Add a follow-up line.*Added the line/s),
    });
  });

  test("publish --dry-run plans a pull request for each task that passed", async () => {
    const { runCli, out, repo } = restoreProject(release, "batch");
    git(repo, "remote", "add", "origin", "https://github.example.invalid/acme/app.git");
    const run = await runCli(["publish", out, "--dry-run"], {
      env: { GITHUB_SERVER_URL: "https://github.example.invalid" },
    });
    expect(run).toMatchObject({ code: 0, stderr: "" });
    expect(run.stdout.match(/(?<=^=== )\w+(?=: open (or update )?a pull request)/gm)?.toSorted()).toEqual(
      passedIds.toSorted(),
    );
  });

  test("batch --resume continues only the interrupted task", async () => {
    const { runSavedTasks, out, output } = restoreProject(release, "batch");
    const readTranscripts = () => passedIds.map((id) => output.readFile("transcript.jsonl", id));
    const savedTranscripts = readTranscripts();
    const run = await runSavedTasks(
      ["--out", out, "--resume"],
      createCommandScript("echo continued >> interrupted.txt"),
    );
    expect(run).toMatchObject({ code: 0 });
    expect(listThreads(run)).toEqual(["interrupted"]);
    expect(getStatuses(output)).toEqual(mapToPassed([...passedIds, "interrupted"]));
    expect(listAddedLines(output.readPatch("interrupted"))).toEqual(["interrupted", "continued"]);
    expect(readTranscripts()).toEqual(savedTranscripts);
  });

  test("resume continues a thread that has a follow-up prompt", async () => {
    const { runWithConfig, out, output } = restoreProject(release, "batch");
    const run = await runWithConfig(
      ["resume", path.join(out, "resumed"), "Add more."],
      createCommandScript("echo more >> resumed.txt"),
    );
    expect(run).toMatchObject({ code: 0 });
    expect(run.requests[0]?.raw).toMatch(/Write the file.*Add a follow-up line.*Added the line.*Add more/);
    expect(run.requests.find(({ isAudit }) => isAudit)?.raw).toMatch(/Write the file.*Add a follow-up line.*Add more/);
    expect(listAddedLines(output.readPatch("resumed"))).toEqual(["resumed", "follow-up", "more"]);
  });

  test("--replay reproduces the patches without a model", async () => {
    const { runSavedTasks, root, out, output, openOutput } = restoreProject(release, "applied");
    const replayed = openOutput(path.join(root, "replayed"));
    const run = await runSavedTasks(["--replay", out, "--out", replayed.out], { env: { OPENAI_API_KEY: undefined } });
    expect(run).toMatchObject({ code: 0, requests: [] });
    // Releases abbreviate the object ids on this line differently.
    const removeIndexLine = (patch: string) => patch.replace(/^index .*\n/m, "");
    for (const id of appliedIds)
      expect(removeIndexLine(replayed.readPatch(id))).toBe(removeIndexLine(output.readPatch(id)));
  });

  /** Creates the project as `batch --apply` left it. */
  function restoreAppliedProject() {
    const project = restoreProject(release, "applied");
    for (const id of appliedIds) git(project.repo, "apply", path.join(project.out, id, "changes.patch"));
    return project;
  }

  test("batch --resume --apply repeats no task whose patch was applied", async () => {
    const { runSavedTasks, repo, out, output } = restoreAppliedProject();
    expect(await runSavedTasks(["--out", out, "--resume", "--apply"])).toMatchObject({ code: 0, requests: [] });
    expect(getStatuses(output)).toEqual(mapToPassed(appliedIds));
    for (const id of appliedIds) expect(readText(repo, `${id}.txt`)).toBe(`${id}\n`);
  });

  test("resume applies new changes to a checkout that contains the previous patch", async () => {
    const { runWithConfig, repo, out } = restoreAppliedProject();
    const id = appliedIds.at(-1)!;
    const run = await runWithConfig(
      ["resume", path.join(out, id), "Add more."],
      createCommandScript(`echo more >> ${id}.txt`),
    );
    expect(run).toMatchObject({ code: 0 });
    expect(readText(repo, `${id}.txt`)).toBe(`${id}\nmore\n`);
  });
});

test("resume continues a task of 2bfe12d on top of the patch that it needs", async () => {
  const { runWithConfig, out, output } = restoreProject("2bfe12d", "batch");
  const command = "cat finished.txt >> dependent.txt";
  expect(
    await runWithConfig(["resume", path.join(out, "dependent"), "Add more."], createCommandScript(command)),
  ).toMatchObject({
    code: 0,
  });
  expect(listAddedLines(output.readPatch("dependent"))).toEqual(["dependent", "finished"]);
});
