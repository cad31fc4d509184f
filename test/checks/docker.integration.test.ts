import { describe, expect, test } from "@jest/globals";
import type { Files } from "../support/project.ts";
import { useTaskHarness } from "../support/task-harness.ts";

const createProject = useTaskHarness();

const DAEMON_ERROR =
  "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?";
const NEEDS_DOCKER = { reason: "check_not_runnable", detail: expect.stringMatching(/needs Docker.*sandbox.services/) };
const FIX = [{ shell: "echo 'export const answer = 42;' > answer.mjs" }];

const createTestFile = (...tests: string[]) => ({
  "answer.mjs": "export const answer = 0;\n",
  "test/app.test.mjs": `import assert from "node:assert";
import { execSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import test from "node:test";
import { answer } from "../answer.mjs";
${tests.join("\n")}\n`,
});
const FAILING_TEST = `test("knows the answer", () => assert.equal(answer, 42));`;
/** Connects as a client library does. */
const CONNECT = `once(http.get({ socketPath: process.env.DOCKER_HOST?.slice("unix://".length) ?? "/missing/docker.sock" }), "response")`;

function runTask(files: Files, task: object, script = FIX) {
  return createProject({ "a.txt": "one\n", ...files }).runBatch({ task: { mutations: 0, ...task }, script });
}

describe("a task ends before any model request", () => {
  test.each<[string, Files, string]>([
    ["a command", {}, "docker run --rm redis true"],
    ["a make target", { Makefile: "test: up\n\ttrue\nup:\n\tdocker compose up -d\n" }, "make test"],
    ["a script that replaces the exit code", { "up.sh": "docker run -d redis || exit 1\n" }, "sh up.sh"],
    ["a test's subprocess", createTestFile(`test("stores", () => execSync("docker run redis"));`), "node --test"],
    [
      "a test's library",
      {
        ...createTestFile(`test("stores", () => ${CONNECT});`),
        "package.json": { devDependencies: { testcontainers: "1" } },
      },
      "node --test",
    ],
  ])("if %s needs Docker", async (_caller, files, checks) => {
    const run = await runTask(files, { checks });
    expect(run.readResult()).toMatchObject(NEEDS_DOCKER);
    expect(run.requests).toHaveLength(0);
  });

  test("if setup needs Docker", async () => {
    const run = await runTask({}, { setup: "docker run -d redis" });
    expect(run.readResult()).toMatchObject({
      reason: "setup_failed",
      detail: expect.stringContaining("no Docker daemon"),
    });
  });
});

test("a use of Docker that only the baseline reveals is the reason for the failure", async () => {
  const run = await runTask({ "program.txt": "docker\n" }, { checks: "$(cat program.txt) run redis" });
  expect(run.readResult()).toMatchObject(NEEDS_DOCKER);
});

describe("the agent repairs an unrelated failure", () => {
  test.each<[string, Files, string]>([
    [
      "a failing test prints a Docker error",
      createTestFile(`test("knows the answer", () => assert.equal(answer, 42, "${DAEMON_ERROR}"));`),
      "node --test",
    ],
    [
      "a test is skipped without Docker",
      createTestFile(
        FAILING_TEST,
        `test("stores", (t) => { try { execSync("docker info"); } catch (error) { t.skip(error.message); } });`,
      ),
      "node --test",
    ],
    ["the check ignores the client's failure", createTestFile(), "docker rm -f db || true; grep -q 42 answer.mjs"],
  ])("if %s", async (_situation, files, checks) => {
    const run = await runTask(files, { checks, run_if: "checks_fail" });
    expect(run.readResult()).toMatchObject({ status: "passed" });
  });
});
