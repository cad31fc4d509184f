// The proof of a pass when the starting tree is a merge with conflicts.
import { expect, test } from "@jest/globals";
import { createBatchBudget } from "../../../src/model/budget.ts";
import { createProvider } from "../../../src/model/provider.ts";
import { createRunner } from "../../../src/run/runner.ts";
import { loadConfig } from "../../../src/task/config/load.ts";
import { loadTasksFromSpec } from "../../../src/task/load-tasks.ts";
import { API_KEY, git, useProjects } from "../../support/project.ts";

const createProject = useProjects();
const CONFLICT = "<<<<<<< ours\ntrue\n=======\nfalse\n>>>>>>> theirs\n";

test.each([
  ["a test", "tests/a.sh", "", "changed_tests"],
  ["a manifest", "package.json", "", "changed_tests"],
  ["a lock file", "yarn.lock", "", "fail_to_pass"],
  ["a lock file, and a test that the agent empties", "yarn.lock", "echo > tests/b.sh", "changed_tests"],
])("determines the proof for a conflict in %s", async (_, file, extraCommand, proof) => {
  const project = createProject({ [file]: CONFLICT, "tests/b.sh": extraCommand ? "false\n" : "true\n" });
  const model = await project.startModel([{ shell: `echo true > ${file}; ${extraCommand}` }]);
  const env = { ...project.env, OPENAI_BASE_URL: model.url };
  const config = loadConfig({ cwd: project.repo, env });
  const provider = createProvider(config, { apiKey: API_KEY, env });
  const runner = createRunner({ config, provider, env, secrets: [] });
  const spec = { prompt: "Merge.", checks: `sh ${file} && sh tests/b.sh`, repair_rounds: 0 };
  const [task] = await loadTasksFromSpec(spec, { cwd: project.repo, config });
  const head = git(project.repo, "rev-parse", "HEAD").trim();
  const { signal } = new AbortController();
  const result = await runner.run({
    task: task!,
    githubContext: { summary: "", merge: { head, base: head, conflicts: [file] } },
    checkout: project.repo,
    out: project.out,
    signal,
    deadline: signal,
    batchBudget: createBatchBudget({}, String),
    onPatch() {},
  });
  await runner.close();
  provider.close();
  expect(result).toMatchObject({ status: "passed", proof, verified: proof !== "changed_tests" });
});
