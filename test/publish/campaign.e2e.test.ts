// Pull requests across several runs: stacks, `for_each` lists, the Action's failure history, and `status`.

import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { APP_TOKEN, TOKEN } from "../support/github-server.ts";
import { createGitHubUser, getGitHubEnv } from "../support/github-user.ts";
import { git, readText } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();
const publish = { pull_request: true };
const respondWithEdit = ({ body, thread }: any) =>
  JSON.stringify(body).includes("_call_output")
    ? { outputText: `Added ${thread}.` }
    : { shell: `echo ${thread} >${thread}.txt` };

async function runAndPublish(
  site: HostedRepository,
  tasks: Record<string, object>,
  { GITHUB_TOKEN = TOKEN, stderr = "" } = {},
) {
  const { project } = site;
  git(project.repo, "pull", "-q", site.remote, "main");
  const run = await project.runBatch({ tasks, script: respondWithEdit, env: getGitHubEnv(site) });
  const published = await project.runCli(["publish", project.out], { env: { ...getGitHubEnv(site), GITHUB_TOKEN } });
  expect(published).toMatchObject({ code: 0, stderr });
  return { ...run, publishStdout: published.stdout };
}

test("stacked pull requests follow `needs` across merges and closures", async () => {
  const site = await hosted();
  const { github, resolveRef, remote } = site;
  const user = createGitHubUser(site);
  const tasks = {
    a: { transform: "echo a >>a.txt", prompt: undefined, publish },
    b: { transform: "echo b >b.txt", prompt: undefined, publish },
    quiet: { transform: "echo q >quiet.txt", prompt: undefined },
    top: {
      needs: ["a", "b", "quiet"],
      prompt: "THREAD-top",
      audit: false,
      checks: "cat b.txt quiet.txt top.txt",
      publish,
    },
  };
  await runAndPublish(site, tasks, { GITHUB_TOKEN: APP_TOKEN });
  expect(github.pulls.map(({ head, base }) => `${head} on ${base}`)).toEqual([
    "runner/a on main",
    "runner/b on main",
    "runner/top on runner/b",
  ]);
  const listMergeParents = () => git(remote, "rev-parse", "runner/top~2^@").split("\n");
  expect(listMergeParents()).toEqual([resolveRef("runner/b"), resolveRef("runner/a")]);
  expect(git(remote, "diff", "--name-only", "runner/top~2", "runner/top")).toBe("quiet.txt\ntop.txt");

  const refs = git(remote, "for-each-ref");
  expect((await runAndPublish(site, tasks)).requests).toEqual([]);
  expect(git(remote, "for-each-ref")).toBe(refs);

  user.mergePull(github.pulls[1]);
  expect((await runAndPublish(site, tasks)).requests).toEqual([]);
  expect(resolveRef("runner/top~2")).toBe(resolveRef("runner/a"));
  expect(resolveRef("runner/a~1")).toBe(resolveRef("main"));
  expect(github.pulls[2].base).toBe("runner/a");
  expect(github.pulls[2].body).toContain("Added top.");

  user.mergePull(github.pulls[0], { deleteBranch: true });
  const afterwards = { ...tasks, a: { ...tasks.a, transform: "touch a2.txt" } };
  await runAndPublish(site, afterwards);
  expect(github.pulls.slice(2)).toMatchObject([
    { state: "closed" },
    { head: "runner/a" },
    { head: "runner/top", base: "runner/a" },
  ]);

  user.closePull(github.pulls[3]);
  const last = await runAndPublish(site, { ...afterwards, top: { ...tasks.top, prompt: "THREAD-other" } });
  expect(last).toMatchObject({ code: 0, requests: [] });
  expect(last.readResult("top").reason).toBe("need_held_back");
  expect(github.pulls).toHaveLength(5);
});

test("a pull request is verified only if the included commit of a need is verified", async () => {
  const site = await hosted();
  const createTopTask = (need: string) => ({ needs: [need], transform: `touch on-${need}`, checks: "true", publish });
  const tasks = {
    checked: { prompt: "THREAD-checked", checks: "true", audit: false },
    unchecked: { prompt: "THREAD-unchecked" },
    sound: createTopTask("checked"),
    doubtful: createTopTask("unchecked"),
  };
  const stderr = "doubtful: It includes the changes of unchecked, which are not verified.\n";
  const run = await runAndPublish(site, tasks, { stderr });
  expect([run.readResult("sound").verified, run.readResult("doubtful").verified]).toEqual([true, true]);
  const getPullBody = (id: string) => site.github.pulls.find(({ head }) => head === `runner/${id}`).body;
  expect(getPullBody("sound")).toContain("✅ Verified");
  expect(getPullBody("doubtful")).toMatch(/This change is not verified.*changes of unchecked, which are not verified/s);
  expect(getPullBody("doubtful")).not.toContain("Verified");
});

test("blocks all dependents of a rejected change with one GitHub lookup", async () => {
  const site = await hosted();
  const need = { transform: "touch b", publish };
  await runAndPublish(site, { need });
  createGitHubUser(site).closePull(site.github.pulls[0]);
  site.github.calls.length = 0;
  const dependent = { prompt: "Go on.", needs: ["need"], publish };
  const run = await site.project.runBatch({ tasks: { need, x: dependent, y: dependent }, env: getGitHubEnv(site) });
  expect([run.readResult("x").reason, run.readResult("y").reason]).toEqual(["need_held_back", "need_held_back"]);
  // The need reads its own pull request, and the two dependents share a second lookup.
  expect(site.github.calls.filter(({ query }) => query.head === "acme:runner/need")).toHaveLength(2);
});

test("preserves a user's concurrent edit of the description", async () => {
  const site = await hosted();
  const { pulls, routes } = site.github;
  await runAndPublish(site, { job: { transform: "touch x", publish } });
  const route = "GET /repos/{owner}/{repo}/pulls";
  const list = routes[route]!;
  routes[route] = (call) => {
    const answer = list(call);
    pulls[0].body += "\n\nA late note.";
    return answer;
  };
  await runAndPublish(site, { job: { transform: "touch y", publish } });
  expect(pulls[0].body).toMatch(/touch y.*A late note\.$/s);
});

test("`status` reports the one pull request of a task that was published several times", async () => {
  const site = await hosted();
  const { github, project } = site;
  const createJobTask = (prompt: string) => ({ job: { prompt, audit: false, publish } });
  await project.runBatch({ task: { publish }, env: getGitHubEnv(site) });
  fs.renameSync(project.out, `${project.root}/old`);
  await runAndPublish(site, createJobTask("THREAD-x"));
  const run = await runAndPublish(site, createJobTask("THREAD-y"));
  await project.runCli(["publish", `${project.root}/old`], { env: getGitHubEnv(site) });
  expect(github.pulls).toMatchObject([{ state: "open" }]);
  expect(git(site.remote, "diff", "--name-only", "main", "runner/job")).toBe("y.txt");
  expect(run.readResult("job").pull_request).toMatchObject({ number: 100, state: "open", ci: null });

  github.checkRuns[site.resolveRef("runner/job")] = [{ conclusion: "success" }, { conclusion: "failure" }];
  createGitHubUser(site).mergePull(github.pulls[0]);
  const runStatus = (...args: string[]) => project.runCli(["status", ...args], { env: getGitHubEnv(site) });
  expect((await runStatus(project.out)).stdout).toMatch(
    /^Task +Result +Proof +Pull request +CI\njob +passed +merged +failing +http\S+pull\/100\n$/,
  );
  expect(JSON.parse(readText(project.out, "summary.json")).tasks[0].pull_request).toMatchObject({
    state: "merged",
    ci: "failing",
  });
  const byBranch = await runStatus(`${project.root}/old`, "--json");
  expect(byBranch.code).toBe(0);
  expect(JSON.parse(byBranch.stdout)).toMatchObject([{ id: "job", pull_request: { number: 100 } }]);
  github.pulls.length = 0;
  expect(await runStatus(project.out)).toMatchObject({ code: 4, stdout: expect.stringContaining("Not Found") });
});

test("does not reopen the remainder of a rejected change after a manual rebase", async () => {
  const site = await hosted();
  const { github, project, remote } = site;
  const tasks = {
    idle: { prompt: "THREAD-idle", publish },
    job: { transform: "echo x >x.txt; echo y >y.txt", publish: { pull_request: { title: "First" } } },
  };
  const run = async (selectedTasks: typeof tasks) => {
    const { requests } = await project.runBatch({ tasks: selectedTasks, env: getGitHubEnv(site) });
    await project.runCli(["publish", project.out], { env: getGitHubEnv(site) });
    return requests.length;
  };
  expect(await run(tasks)).toBe(1);
  expect(
    await run({
      ...tasks,
      job: { transform: `${tasks.job.transform}; touch z`, publish: { pull_request: { title: "Second" } } },
    }),
  ).toBe(0);
  expect(github.pulls[0].title).toBe("Second");
  expect(project.openOutput().readResult("idle").reason).toBe("nothing_new");

  const message = git(remote, "log", "-1", "--format=%B", "runner/job");
  git(
    remote,
    "update-ref",
    "refs/heads/runner/job",
    git(remote, "commit-tree", "-p", "main", "-m", message, "runner/job^{tree}"),
  );
  createGitHubUser(site).closePull(github.pulls[0]);
  createGitHubUser(site).commitFiles("main", { "x.txt": "x\n" });
  git(project.repo, "pull", "-q", remote, "main");
  expect(await run(tasks)).toBe(1);
  expect(github.pulls).toHaveLength(1);
});

test("a sharded list has one open pull request for each current item", async () => {
  const task = {
    for_each: "cat todo.txt",
    transform: "touch {{ item }}",
    publish: { pull_request: { title: "Add {{ item }}" } },
  };
  const site = await hosted({ "todo.txt": "x\ny\n", "job.yaml": task });
  const inputs = { tasks: "job.yaml", "openai-api-key": "", "upload-artifact": "true" };
  await Promise.all(
    ["1/2", "2/2"].map((shard) =>
      site.runAction(site.createScheduleEvent(), { ...inputs, mode: "run", shard }, { run: 1 }),
    ),
  );
  const first = await site.runAction(
    site.createScheduleEvent(),
    { ...inputs, mode: "publish" },
    { run: 1, checkout: false },
  );
  expect(first.code).toBe(0);
  expect(first.outputs["pull-request-url"].split("\n")).toHaveLength(2);

  createGitHubUser(site).commitFiles("main", { "todo.txt": "y\n" });
  const refs = git(site.remote, "for-each-ref");
  expect((await site.runAction(site.createScheduleEvent(), inputs)).code).toBe(0);
  expect(site.github.pulls).toMatchObject([{ state: "open" }, { state: "open" }]);
  expect((await site.runAction(site.createScheduleEvent(), inputs)).code).toBe(0);
  expect(site.github.pulls).toMatchObject([
    { title: "Add x", state: "closed" },
    { title: "Add y", state: "open", body: expect.stringContaining("touch y") },
  ]);
  expect(site.github.comments).toMatchObject([
    { number: 100, body: expect.stringContaining("no longer on the task's list") },
  ]);
  expect(git(site.remote, "for-each-ref")).toBe(refs);
});

test("the Action tracks repeated failures in one issue until the task passes", async () => {
  const task = { prompt: "Fix.", checks: "test -f ok", repair_rounds: 0, publish: { issue: true } };
  const { github, remote, createScheduleEvent, runAction } = await hosted({ "job.yaml": task });
  const runs = [];
  for (let count = 0; count < 4; count++)
    runs.push(
      await runAction(createScheduleEvent(), { tasks: "job.yaml" }, { script: [{ outputText: `TRY${count}` }] }),
    );
  expect(runs.map(({ code }) => code)).toEqual([1, 1, 1, 1]);
  expect(runs.map(({ requests }) => requests.length)).toEqual([1, 1, 1, 0]);
  expect(runs[1]!.requestBodies).toContain("TRY0");
  expect(github.issues).toMatchObject([
    { title: "job", state: "open", body: expect.stringContaining("failed 3 times") },
  ]);

  const last = await runAction(
    createScheduleEvent(),
    { tasks: "job.yaml", retry: "true" },
    { script: [{ shell: "touch ok" }] },
  );
  expect(last.code).toBe(0);
  expect(github.issues[0].state).toBe("closed");
  expect(git(remote, "for-each-ref", "refs/runner")).toBe("");
});
