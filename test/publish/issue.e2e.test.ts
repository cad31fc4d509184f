// When a task's own issue is closed, and when it must stay open.

import { expect, test } from "@jest/globals";
import { getGitHubEnv } from "../support/github-user.ts";
import { commitFiles } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const hosted = useHostedRepositories();
const publish = { issue: true };

/** Runs the task with an agent that only answers, publishes the output, and returns the states of all issues. */
async function runAndGetIssueStates(site: HostedRepository, task: object, outputText: string, ...flags: string[]) {
  await site.project.runBatch({ task: { publish, ...task }, script: () => ({ outputText }), args: ["--retry"] });
  const published = await site.project.runCli(["publish", site.project.out, ...flags], { env: getGitHubEnv(site) });
  expect(published).toMatchObject({ code: 0, stderr: "" });
  return site.github.issues.map(({ state }) => state);
}

test("a pass without a report closes the issue, unless it called no model or ran for one issue", async () => {
  const site = await hosted();
  const checked = { checks: "true" };
  expect(await runAndGetIssueStates(site, {}, "Two links are dead.")).toEqual(["open"]);
  expect(await runAndGetIssueStates(site, { ...checked, prompt: undefined, transform: "touch b" }, "")).toEqual([
    "open",
  ]);
  expect(await runAndGetIssueStates(site, checked, "Done.", "--issue", "3")).toEqual(["open"]);
  expect(await runAndGetIssueStates(site, checked, "Done.")).toEqual(["closed"]);
  expect(site.github.issues).toMatchObject([{ state_reason: "completed", body: expect.stringContaining("are dead") }]);
  expect(site.github.comments.filter(({ number }) => number === 100)).toMatchObject([
    { body: "<!-- runner:closed -->\nThere is nothing to report any more." },
  ]);
});

test("an item's issue is closed by the second successive list without it", async () => {
  const site = await hosted({ "todo.txt": "x\ny\n" });
  const list = { for_each: "cat todo.txt", prompt: "Look at {{ item }}." };
  expect(await runAndGetIssueStates(site, list, "It is stale.")).toEqual(["open", "open"]);
  commitFiles(site.project.repo, { "todo.txt": "y\n" });
  expect(await runAndGetIssueStates(site, list, "It is stale.")).toEqual(["open", "open"]);
  expect(await runAndGetIssueStates(site, list, "It is stale.")).toEqual(["closed", "open"]);
});
