// Follow-ups on a pull request that an event on an issue opened.

import { expect, test } from "@jest/globals";
import { createCampaign } from "../support/campaign.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const createHosted = useHostedRepositories();
const BRANCH = "runner/job-3";
const TASK = { prompt: "Fix it.", audit: false, publish: { pull_request: true } };

test("a later event on the issue follows up its pull request, and only retry replaces the fix", async () => {
  const site = await createHosted({ "job.yaml": TASK });
  const event = site.createEvent("issues", "labeled", { issue: { number: 3 } });
  const runEvent = (shell: string, inputs = {}) =>
    site.runAction(event, { tasks: "job.yaml", ...inputs }, { script: [{ shell }, { outputText: "Done." }] });
  await runEvent("echo first > a.txt");
  await runEvent("echo second > a.txt");
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("second");

  createCampaign(site, {}).reportCi(BRANCH, { log: "error: LOG-LINE" });
  expect(await runEvent("echo fix >> a.txt")).toMatchObject({
    code: 0,
    requestBodies: expect.stringContaining("LOG-LINE"),
  });
  expect(await runEvent("echo third > a.txt")).toMatchObject({ code: 0, requests: [] });
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("second\nfix");

  await runEvent("echo third > a.txt", { retry: "true" });
  expect(site.showObject(`${BRANCH}:a.txt`)).toBe("third");
});
