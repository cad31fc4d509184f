import { hash } from "node:crypto";
import { expect, test } from "@jest/globals";
import { createBatchBudget } from "../../src/model/budget.ts";
import { createProvider } from "../../src/model/provider.ts";
import { createRunner } from "../../src/run/runner.ts";
import { loadConfig } from "../../src/task/config/load.ts";
import { loadTasksFromSpec } from "../../src/task/load-tasks.ts";
import { API_KEY, useProjects } from "../support/project.ts";

const createProject = useProjects();
const hashBlob = (digit: number) => hash("sha1", `blob 2\0${digit}\n`);
const formatEdit = (file: string, from: number, to: number) =>
  `diff --git a/${file} b/${file}\nindex ${hashBlob(from)}..${hashBlob(to)} 100644\n` +
  `--- a/${file}\n+++ b/${file}\n@@ -1 +1 @@\n-${from}\n+${to}\n`;

test("a previous patch is reused without a model only if it applies, passes and contains the current transform", async () => {
  const project = createProject({ version: "1\n", code: "1\n" });
  const model = await project.startModel(({ isAudit, outputs }) => {
    if (isAudit) return { outputText: '{"objections":[]}' };
    return outputs.length ? { outputText: "Done." } : { shell: "cat code version; echo 2 > code" };
  });
  const env = { ...project.env, OPENAI_BASE_URL: model.url };
  const config = loadConfig({ cwd: project.repo, env });
  const provider = await createProvider(config, { apiKey: API_KEY, env });
  const runner = createRunner({ config, provider, env, secrets: [] });
  const upgrade = { transform: "echo 2 > version", run_if: "checks_fail", checks: "cmp version code" };
  const cases = {
    passes: [{ publish: { pull_request: true } }, formatEdit("code", 1, 2)],
    upgraded: [upgrade, formatEdit("code", 1, 2) + formatEdit("version", 1, 2)],
    needless: [{ run_if: "checks_fail", checks: "true" }, formatEdit("code", 1, 2)],
    fails: [{}, formatEdit("code", 1, 3)],
    conflicts: [{}, formatEdit("code", 0, 2)],
    damaged: [{}, "not a patch"],
    denied: [{ changes: { deny: "version" } }, formatEdit("code", 1, 2) + formatEdit("version", 1, 2)],
    outdated: [upgrade, formatEdit("code", 1, 3) + formatEdit("version", 1, 3)],
  } as const;

  const { signal } = new AbortController();
  const job = {
    checkout: project.repo,
    out: project.out,
    signal,
    deadline: signal,
    batchBudget: createBatchBudget({}, String),
    onPatch() {},
  };
  const pendingResults = Object.entries(cases).map(async ([name, [keys, patch]]) => {
    const spec = { name, prompt: `THREAD-${name}`, checks: "grep 2 code", ...keys };
    const [task] = await loadTasksFromSpec(spec, { cwd: project.repo, config });
    const pullLoader = { load: async () => ({ patch: Buffer.from(patch), isReusable: true }) };
    const result = await runner.run({ ...job, task: task!, pullLoader });
    const { status, verified, patch_from, steps } = result;
    return [name, { status, verified, patch_from, steps }];
  });
  const results = Object.fromEntries(await Promise.all(pendingResults));
  await runner.close();
  provider.close();

  const reused = { status: "passed", verified: true, patch_from: "earlier_patch", steps: 0 };
  const regenerated = { status: "passed", verified: true, steps: 2 };
  expect(results).toEqual({
    ...{ passes: reused, upgraded: reused, needless: { status: "skipped", verified: true, steps: 0 } },
    ...{ fails: regenerated, conflicts: regenerated, damaged: regenerated, denied: regenerated, outdated: regenerated },
  });
  expect(project.openOutput().readPatch("upgraded").match(/^\+\d/gm)).toEqual(["+2", "+2"]);
  expect(model.requests.findLast(({ thread }) => thread === "fails")!.outputs[0]).toContain("1\n1");
});
