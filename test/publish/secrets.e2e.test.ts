import { expect, test } from "@jest/globals";
import { TOKEN } from "../support/github-server.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();
const task = { prompt: "Work.", publish: { pull_request: true } };
const createWriteScript = (word: string) => [{ shell: `echo ${word} >a.txt` }, { outputText: `It says ${word}.` }];

const runPublish = ({ project, github }: HostedRepository, env: object, ...flags: string[]) =>
  project.runCli(["publish", project.out, ...flags], {
    env: { GITHUB_TOKEN: TOKEN, GITHUB_API_URL: github.apiUrl, GITHUB_SERVER_URL: github.serverUrl, ...env },
  });

test("`batch` and `publish` do not mask a short value that is passed to no task", async () => {
  const site = await hosted();
  const env = { BASIC_AUTH: "enabled" };
  expect((await site.project.runBatch({ task, script: createWriteScript("enabled"), env })).code).toBe(0);
  expect((await runPublish(site, env)).code).toBe(0);
  expect(site.showObject("runner/job:a.txt")).toBe("enabled");
  expect(site.github.pulls[0].body).toContain("It says enabled.");
});

test("the Action does not mask a short value that is passed to no task", async () => {
  const site = await hosted({ "job.yaml": task });
  const options = { script: createWriteScript("enabled"), env: { BASIC_AUTH: "enabled" } };
  expect((await site.runAction(site.createScheduleEvent(), { tasks: "job.yaml" }, options)).code).toBe(0);
  expect(site.showObject("runner/job:a.txt")).toBe("enabled");
});

// In the next two tests the variable is set only for publishing, so that the run does not reject the patch.
const taskWithSecret = { ...task, sandbox: { env: ["DB_PASSWORD"] } };
const SHORT = "hunter22";

test("`publish` rejects and masks a short secret that is passed to the task", async () => {
  const site = await hosted();
  await site.project.runBatch({ task: taskWithSecret, script: createWriteScript(SHORT) });
  const run = await runPublish(site, { DB_PASSWORD: SHORT }, "--issue", "3");
  expect(run).toMatchObject({ code: 4, stderr: expect.stringContaining("contains a secret") });
  expect(site.github.pulls).toEqual([]);
  expect(site.github.comments[0].body).not.toContain(SHORT);
});

test("the Action's publish job rejects and masks a short secret that is passed to the task", async () => {
  const { github, createScheduleEvent, runAction } = await hosted({ "job.yaml": taskWithSecret });
  const ran = await runAction(
    createScheduleEvent(),
    { tasks: "job.yaml", mode: "run" },
    { script: createWriteScript(SHORT) },
  );
  const inputs = { tasks: "job.yaml", mode: "publish", out: ran.outputs["out-dir"] };
  const run = await runAction(createScheduleEvent(), inputs, { env: { DB_PASSWORD: SHORT } });
  expect(run).toMatchObject({ code: 4, log: expect.stringContaining("contains a secret") });
  expect(github.pulls).toEqual([]);
  expect(run.summary).not.toContain(SHORT);
});
