// `stats`, `report` and `status` on an output directory that several runs share, or in which a batch is running.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { createPaidEvent, createRun, getTime, PATCH_EVENT, writeTranscript } from "../report/ledger-runs.ts";
import { createGitHubUser, getGitHubEnv } from "../support/github-user.ts";
import { CLI, git, waitUntil } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHostedProject = useHostedRepositories();

test("an item's cost and merged pull request remain visible after a later run has archived it", async () => {
  const site = await createHostedProject();
  const { project, github } = site;
  const env = getGitHubEnv(site);
  const task = { for_each: "test -f b.txt || echo b", prompt: "Add {{item}}.", publish: { pull_request: true } };
  const firstRun = await project.runBatch({ task, script: [{ shell: "echo b >b.txt" }], env });
  const [{ id, cost }] = firstRun.readSummary().tasks;
  expect(cost).toBeGreaterThan(0);
  fs.cpSync(project.out, path.join(project.root, "downloads/1/artifact"), { recursive: true });
  await project.runCli(["publish", project.out], { env });
  createGitHubUser(site).mergePull(github.pulls[0]);
  git(project.repo, "pull", "-q", site.remote, "main");
  await project.runBatch({ task, env });
  await project.runBatch({ task, env });

  expect((await project.runCli(["report", project.out])).stdout).toMatch(
    /^Total cost: \$0\.0*[1-9]\d* for 3 runs, including those in \.earlier\//,
  );
  expect((await project.runCli(["stats", project.out])).stdout).toMatch(/^job +3 +\S+ +1 +0 +0 .*as last recorded/ms);
  const stats = await project.runCli(["stats", project.out, "../downloads", "--since", "30d", "--json"], { env });
  expect(JSON.parse(stats.stdout)).toMatchObject({
    pull_request_states: "current",
    tasks: [{ id: "job", runs: 3, opened: 1, merged: 1, cost_per_merge: expect.closeTo(cost, 8) }],
    errors: [],
  });
  const status = await project.runCli(["status", project.out, "--json"], { env });
  expect(JSON.parse(status.stdout)).toMatchObject([
    { id: "job", reason: "no_items" },
    { id, status: "passed", pull_request: { number: 100, state: "merged" } },
  ]);
});

test("a task is `running` while its batch runs, and `interrupted` once that is killed", async () => {
  const site = await createHostedProject();
  const { project } = site;
  const env = getGitHubEnv(site);
  const tasks = { a: { prompt: "Work." }, b: { prompt: "Work.", setup: "true" } };
  const selectStep = () => ({ delay: new Promise(() => {}) });
  const readReasons = async () => {
    const { stdout } = await project.runCli(["status", project.out, "--json"], { env });
    return JSON.parse(stdout).map(({ reason }: any) => reason);
  };

  const killedRun = await project.runBatch({
    tasks,
    script: selectStep,
    async whileRunning(child, model) {
      await waitUntil(() => model.requests.length === 2);
      const names = fs.readdirSync(project.out);
      const report = await project.runCli(["report", project.out]);
      expect(report).toMatchObject({ code: 0, stdout: expect.stringContaining("2 tasks: 2 running") });
      expect(await readReasons()).toEqual(["running", "running"]);
      expect(fs.readdirSync(project.out)).toEqual(names);
      await project.runCli(["report", project.out, "--out", "../snapshot"]);
      child.kill("SIGKILL");
    },
  });
  expect(killedRun.stderr).toMatch(/^setup +b {2}true\n(.*\n)*agent +b\n/m);
  const { totals } = project.openOutput(path.join(project.root, "snapshot")).readSummary();
  expect(totals).toMatchObject({ exit_code: 4, statuses: { running: 2, error: 0 } });
  expect(await readReasons()).toEqual(["interrupted", "interrupted"]);

  await project.runBatch({
    tasks,
    script: selectStep,
    args: ["--only", "a"],
    async whileRunning(child, model) {
      await waitUntil(() => model.requests.length === 1);
      expect(await readReasons()).toEqual(["running", "interrupted"]);
      child.kill("SIGTERM");
    },
  });
  expect(fs.existsSync(path.join(project.out, ".running"))).toBe(false);
});

test("`report` counts a run once if `.earlier/` has a copy of it", async () => {
  const { project } = await createHostedProject();
  const run = createRun("job", 2, [createPaidEvent(1)]);
  writeTranscript(project.out, "job", run);
  writeTranscript(project.out, ".earlier/second/job", run.slice(0, -1));
  writeTranscript(project.out, ".earlier/first/job", createRun("job", 1, [createPaidEvent(2)]));
  expect((await project.runCli(["report", project.out])).stdout).toContain("Total cost: $3.00 for 2 runs");
});

test("`report` lists the tasks of a read-only directory", async () => {
  const { project } = await createHostedProject();
  writeTranscript(project.out, "job", createRun("job", 1, [createPaidEvent(1)]));
  // Root ignores permissions, so this uses a read-only mount.
  const script = 'mount --bind -o ro "$1" "$1" && exec "$2" "$3" report "$1"';
  const args = [process.getuid!() === 0 ? "-m" : "-Urm", "sh", "-c", script, "sh", project.out, process.execPath, CLI];
  const stdout = execFileSync("unshare", args, { env: project.env, encoding: "utf8" });
  expect(stdout).toMatch(/1 task: 1 passed · \$1\.00.*read-only\. Add --out DIR/s);
});

test("`status` gives each downloaded artifact the pull request of its own run", async () => {
  const site = await createHostedProject();
  const { project, github } = site;
  git(site.remote, "branch", "runner/job", "main");
  const pull = { repo: "acme/app", head: "runner/job", base: "main" };
  github.pulls.push(
    { ...pull, number: 1, state: "closed", closed_at: getTime(2), merged_at: getTime(2) },
    { ...pull, number: 2, state: "open" },
  );
  const task = { publish: { pullRequest: { branch: "runner/job" } } };
  for (const day of [1, 3]) writeTranscript(project.out, `${day}/job`, createRun("job", day, [PATCH_EVENT], { task }));
  const args = ["status", project.out, "--repo", "acme/app", "--json"];
  const { stdout } = await project.runCli(args, { env: getGitHubEnv(site) });
  expect(JSON.parse(stdout)).toMatchObject([{ pull_request: { number: 1 } }, { pull_request: { number: 2 } }]);
});

test("`status` shows the last result of an item that has been skipped since", async () => {
  const site = await createHostedProject();
  const { project } = site;
  const skipped = { status: "skipped", reason: "item_unchanged" };
  const saveRun = (directory: string, day: number, completion: object) =>
    writeTranscript(project.out, directory, createRun("job", day, [], { completion }));
  saveRun(".earlier/1/job", 1, { status: "failed", reason: "gave_up" });
  saveRun(".earlier/2/job", 2, skipped);
  saveRun("job", 3, skipped);
  const { stdout } = await project.runCli(["status", project.out], { env: getGitHubEnv(site) });
  expect(stdout).toMatch(/^job +gave up \(item unchanged\) /m);
});
