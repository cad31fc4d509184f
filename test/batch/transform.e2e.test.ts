import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import type { AddressInfo } from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { listThreads } from "../support/batches.ts";
import { readText, useProjects } from "../support/project.ts";

const createProject = useProjects();
const TOKEN = "registry-token-0123456789";
const upgrade = { transform: "echo 2 > version", run_if: "checks_fail" };
const getReasons = (run: { readSummary(): any }) =>
  Object.fromEntries(run.readSummary().tasks.map((task: any) => [task.id, task.reason]));

test("a transform task calls the model only if its prompt and run_if require it", async () => {
  const project = createProject({ version: "1\n", code: "1\n", old: "x\n" });
  const run = await project.runBatch({
    env: { PACKAGES_TOKEN: TOKEN },
    tasks: {
      alone: { transform: ["echo 2 > version", "mv old new"], checks: "test -f new", publish: { pull_request: true } },
      built: {
        ...upgrade,
        prompt: "THREAD-built",
        transform: "rm old; mkdir -p a/b; echo 2 > a/b/new",
        setup: "cat $(cat version | tr 1 a)/b/new > /tmp/built || true",
        checks: ["grep 2 /tmp/built", "grep 3 a/b/new"],
        repair_rounds: 0,
      },
      idle: { transform: "true", checks: "true" },
      required: { transform: "true", changes: { required: true } },
      red: { transform: "echo 2 > version", checks: "cmp version code" },
      broken: { prompt: "x", transform: "echo 2 > version; false; true" },
      leaks: { prompt: "x", transform: "echo $PACKAGES_TOKEN > version", setup: { env: "PACKAGES_TOKEN" } },
      always: { prompt: "THREAD-always", transform: "echo 2 > version" },
      twice: { ...upgrade, prompt: "THREAD-twice", checks: "cmp version code", attempts: 2, repair_rounds: 0 },
    },
    script({ raw, outputs, thread }) {
      if (outputs.length > 0) return { outputText: "Done." };
      if (thread === "built") return { shell: "echo 3 > a/b/new" };
      return { shell: raw.includes("tried before") ? "cp version code" : "rm version" };
    },
  });
  expect(getReasons(run)).toEqual({
    // Setup's build output from the transform's file is rebuilt from the agent's version.
    built: "checks_failed",
    ...{ alone: "completed", idle: "nothing_to_change", required: "change_rules", red: "checks_failed" },
    ...{ broken: "transform_failed", leaks: "secret_in_patch", always: "completed", twice: "completed" },
  });
  expect(listThreads(run)).toEqual(["always", "built", "twice"]);
  expect(run.readResult("alone")).toMatchObject({
    verified: true,
    proof: "fail_to_pass",
    patch_from: "transform",
    steps: 0,
  });
  expect(fs.readdirSync(run.cloneWithPatch("alone")).sort()).toEqual([".git", "code", "new", "version"]);
  expect(run.readPatch("red")).toContain("+2");
  expect(run.readPatch("broken")).toBe("");
  expect(run.readPatch("leaks") + run.readFile("transcript.jsonl", "leaks")).not.toContain(TOKEN);
  expect(run.requests.find(({ thread }) => thread === "twice")!.raw).toMatch(/They changed .*version.*checks fail now/);
  expect(readText(run.cloneWithPatch("twice"), "code")).toBe("2\n");
  expect(run.readResult("twice").patch_from).toBeUndefined();
  expect(run.readResult("twice").detail).toMatch(/^The transform's patch did not pass by itself/);
  expect(run.readResult("alone").detail).not.toContain("repaired");
});

test("a private package upgrade is repaired, resumed and applied, with the token visible only to setup and the transform", async () => {
  const unauthorizedUrls: string[] = [];
  const registry = http.createServer(({ url = "", headers }, response) => {
    if (headers.authorization !== TOKEN) unauthorizedUrls.push(url);
    response
      .writeHead(headers.authorization === TOKEN ? 200 : 401)
      .end(url === "/latest" ? "2\n" : `${url.slice(1)}\n`);
  });
  await once(registry.listen(0, "127.0.0.1"), "listening");
  const curlCommand = `curl -sSf --noproxy "" -H "Authorization: $PACKAGES_TOKEN" http://127.0.0.1:${(registry.address() as AddressInfo).port}`;
  const project = createProject({ version: "1\n", code: "1\n", notes: "a\n", ".gitignore": "installed\n" });
  const setup = {
    run: `${curlCommand}/$(cat version) > installed`,
    network: "127.0.0.1",
    env: "PACKAGES_TOKEN",
    inputs: "version",
  };
  const tasks = {
    job: {
      ...upgrade,
      prompt: "THREAD-job",
      setup,
      transform: `${curlCommand}/latest > version`,
      checks: "cmp installed code",
    },
    notes: { transform: "echo b > notes", setup, checks: "test -s installed" },
  };
  const env = { PACKAGES_TOKEN: TOKEN };
  try {
    const firstRun = await project.runBatch({
      tasks,
      env,
      args: ["--max-steps", "1"],
      script: [{ shell: 'echo "[$PACKAGES_TOKEN]"; cat installed' }],
    });
    expect(firstRun.readResult().reason).toBe("batch_step_limit");
    expect(firstRun.readPatch()).toContain("+2");
    const run = await project.runBatch({
      tasks,
      env,
      args: ["--resume", "--apply"],
      script: [{ shell: "cp installed code" }],
    });
    expect(run.requests[0]!.outputs[0]).toContain("[]\n2");
    expect(run.code).toBe(0);
    expect(run.readResult().verified).toBe(true);
    expect(unauthorizedUrls).toEqual([]);
    expect(["version", "code", "notes"].map((file) => readText(project.repo, file))).toEqual(["2\n", "2\n", "b\n"]);
  } finally {
    registry.close();
  }
});

test("a transform that breaks setup is passed to the agent, and a completed one accepts a follow-up prompt", async () => {
  const project = createProject({ version: "1\n", code: "1\n" });
  const tasks = {
    job: { ...upgrade, prompt: "x", setup: "cmp version code", checks: "true", sandbox: { workspace: "copy" } },
    plain: { transform: "echo more >> code" },
  };
  const run = await project.runBatch({ tasks, script: [{ shell: "cp version code" }] });
  expect(run.code).toBe(0);
  expect(run.readResult().verified).toBe(true);
  expect(run.requests[0]!.raw).toContain("differ");
  const resumed = await project.runCli(["resume", path.join(project.out, "plain"), "Add a line."], {
    script: [{ shell: "echo last >> code" }],
  });
  expect(resumed.code).toBe(0);
  expect(readText(run.cloneWithPatch("plain"), "code")).toBe("1\nmore\nlast\n");
});
