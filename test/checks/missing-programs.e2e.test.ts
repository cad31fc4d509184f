import { expect, test } from "@jest/globals";
import { useProjects } from "../support/project.ts";

const createProject = useProjects();

test("a check that no patch could make runnable fails before any model request", async () => {
  const manifest = { scripts: { test: "no-such-runner" }, devDependencies: { a: "1" } };
  const tasks = {
    among: { prompt: "Work.", checks: ["true", "cd . && A=1 no-such-program"] },
    venv: { prompt: "Work.", checks: ".venv/bin/python -m pytest", run_if: "checks_fail" },
    packages: { prompt: "Work.", checks: "npm test" },
    question: { prompt: "Look.", checks: "no-such-program", sandbox: "read-only" },
  };
  const run = await createProject({ "package.json": manifest }).runBatch({ tasks });
  expect(run.code).toBe(4);
  expect(run.requests).toHaveLength(0);
  for (const id of Object.keys(tasks)) {
    expect(run.readResult(id)).toMatchObject({
      reason: "check_not_runnable",
      detail: expect.stringContaining("no model"),
    });
    expect(run.readResult(id).checks.at(-1).status).toBe("not_runnable");
  }
});

test("a check may run a script that the task writes, or a program that setup or another check installs", async () => {
  const formatInstallCommand = (name: string) => `install -D run.sh ~/.local/bin/${name}`;
  const run = await createProject().runBatch({
    task: {
      prompt: "Write the program greet.",
      setup: `[ ! -e run.sh ] || ${formatInstallCommand("greet")}`,
      checks: ["./run.sh", "greet", "mkdir -p ~/.local/bin; cp /bin/true ~/.local/bin/other", "other"],
      changes: { tests: true },
    },
    script: [{ shell: "echo true > run.sh; chmod +x run.sh" }],
  });
  expect(run.readResult()).toMatchObject({ status: "passed" });
});

test("a program that is missing because a previous check failed to install it is left for the agent to fix", async () => {
  const checks = ["install -D new.sh ~/.local/bin/tool", "tool"];
  const run = await createProject().runBatch({
    task: { checks, run_if: "checks_fail", changes: { tests: true } },
    script: [{ shell: "echo true > new.sh" }],
  });
  expect(run.readResult()).toMatchObject({ status: "passed" });
});
