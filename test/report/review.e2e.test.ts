import fs from "node:fs";
import { expect, test } from "@jest/globals";
import { TOKEN } from "../support/github-server.ts";
import { readText, useProjects, writeFiles } from "../support/project.ts";
import { useHostedRepositories } from "../support/workflow.ts";

const project = useProjects();
const hosted = useHostedRepositories();
const finding = {
  path: "a.txt",
  line: 1,
  end_line: null,
  severity: "low",
  title: "Wrong word",
  body: "B",
  suggestion: null,
};

test("does not treat structured output with summary and findings fields as a review", async () => {
  const { project, github } = await hosted();
  const task = { output_schema: { type: "object" }, publish: { pull_request: true } };
  const outputText = JSON.stringify({ summary: "Fine.", findings: [], owner: "OTHER-FIELD" });
  const run = await project.runBatch({ task, script: [{ shell: "echo two > a.txt" }, { outputText }] });
  expect(run.readResult()).not.toHaveProperty("review");
  expect(fs.readdirSync(run.out)).not.toContain("findings.sarif");
  expect(run.stdout).not.toContain("Findings of");
  expect(run.stdout).toContain("Not verified");
  expect(readText(run.out, "junit.xml")).toContain("(not verified)");

  // `publish` uses the task definition and ignores `review` in result.json.
  writeFiles(run.out, { "job/result.json": { ...run.readResult(), review: true } });
  const env = { GITHUB_TOKEN: TOKEN, GITHUB_API_URL: github.apiUrl, GITHUB_SERVER_URL: github.serverUrl };
  await project.runCli(["publish", run.out], { env });
  expect(github.pulls[0].body).toContain("OTHER-FIELD");
  expect(github.pulls[0].body).toContain("not verified");
});

test("every report identifies a review from its transcript alone", async () => {
  const { repo, runBatch, runCli } = project();
  writeFiles(repo, { "a.txt": "two\n" });
  const script = [{ outputText: JSON.stringify({ summary: "One fault.", findings: [finding] }) }];
  const run = await runBatch({ task: { review: true }, script });
  expect(run.readResult().review).toBe(true);
  expect(run.stdout + run.stderr + readText(run.out, "junit.xml")).not.toMatch(/not verified/i);

  for (const file of ["findings.sarif", "job/result.json"]) fs.rmSync(`${run.out}/${file}`);
  expect((await runCli(["report", run.out])).stdout).toContain("Findings of job");
  expect(readText(run.out, "findings.sarif")).toContain("Wrong word");
});
