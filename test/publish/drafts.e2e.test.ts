// A draft pull request may contain unfinished work, but not a partial patch or one that violates the change rules.

import { expect, test } from "@jest/globals";
import { getGitHubEnv } from "../support/github-user.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();
const EDIT = "echo two > a.txt";
const LONG_PATH = `perl -e 'for (1..30) { mkdir "n" x 200; chdir "n" x 200 } open F, ">f"; print F "x"'`;

const CASES = {
  complete: [EDIT, {}, /Opened/],
  incomplete: [`${EDIT}; ${LONG_PATH}`, {}, /may lack some of the work/],
  denied: [EDIT, { deny: ["a.txt"] }, /changes\.deny protects/],
  outside: [EDIT, { allow: ["docs"] }, /changes\.allow permits/],
} as const;

const createTasks = (overrides: object) =>
  Object.entries(CASES).map(
    ([id, [, changes]]) =>
      [id, { prompt: `THREAD-${id}`, changes, publish: { pull_request: { draft: true } }, ...overrides }] as const,
  );

const selectStep = ({ thread, outputs }: any) =>
  outputs.length > 0 ? { call: "give_up", args: { reason: "No." } } : { shell: CASES[thread as keyof typeof CASES][0] };

function expectOnlyCompletePatch({ github }: HostedRepository, output: string) {
  for (const [id, [, , expectedMessage]] of Object.entries(CASES))
    expect(output).toMatch(new RegExp(`${id}: .*${expectedMessage.source}`));
  expect(github.pulls).toMatchObject([{ head: "runner/complete", draft: true }]);
}

test("after give_up, the Action publishes only a complete patch that satisfies the change rules", async () => {
  const files = createTasks({}).map(([id, task]) => [`tasks/${id}.yaml`, task]);
  const site = await hosted({ "a.txt": "one\n", ...Object.fromEntries(files) });
  expectOnlyCompletePatch(
    site,
    (await site.runAction(site.createScheduleEvent(), { tasks: "tasks" }, { script: selectStep })).summary,
  );
});

test("after a limit, `publish` publishes only a complete patch that satisfies the change rules", async () => {
  const site = await hosted();
  await site.project.runBatch({ tasks: Object.fromEntries(createTasks({ limits: { steps: 1 } })), script: selectStep });
  const run = await site.project.runCli(["publish", site.project.out], { env: getGitHubEnv(site) });
  expectOnlyCompletePatch(site, run.stdout + run.stderr);
});
