import type { ChildProcess } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { afterEach, beforeEach, describe, expect, test } from "@jest/globals";
import { Worker } from "bullmq";
import { createSecrets } from "../../src/lib/secrets.ts";
import { connectQueue } from "../../src/queue/client.ts";
import { createLease } from "../../src/queue/lease.ts";
import { receivePatches } from "../../src/queue/patch-transfer.ts";
import { LOCK_TTL_MS, redisKeys } from "../../src/queue/protocol.ts";
import { TaskTermination } from "../../src/transcript/termination.ts";
import { getStatuses, listThreads, NEVER } from "../support/batches.ts";
import type { ModelServer, Script } from "../support/model-server.ts";
import { type BatchOptions, type Project, readText, useProjects, waitUntil, writeFiles } from "../support/project.ts";
import { startCluster, startRedis } from "../support/redis.ts";

describe("Redis queue", () => {
  const createTestProject = useProjects();
  let redis: Awaited<ReturnType<typeof startRedis>>;
  beforeEach(async () => {
    redis = await startRedis();
  });
  afterEach(() => redis.stop());

  function startWorker(project: Project, script: Script, config = {}) {
    writeFiles(project.root, { "worker.yaml": config });
    const args = [
      "worker",
      "--queue",
      redis.url,
      "--config",
      path.join(project.root, "worker.yaml"),
      "--concurrency",
      "1",
    ];
    return new Promise<{ child: ChildProcess; model: ModelServer; exited: ReturnType<Project["runCli"]> }>(
      (resolve) => {
        const options = {
          script,
          cwd: project.home,
          env: { OPENAI_API_KEY: "the-workers-own-key", TMPDIR: project.root },
        };
        const exited = project.runCli(args, {
          ...options,
          whileRunning: (child, model) => resolve({ child, model, exited }),
        });
      },
    );
  }

  function runQueuedBatch(
    project: Project,
    tasks: Record<string, object>,
    { args = [], ...options }: BatchOptions = {},
  ) {
    const taskEntries = Object.entries(tasks).map(([id, fields]) => [
      id,
      { prompt: `THREAD-${id}`, repo: `file://${project.repo}`, ...fields },
    ]);
    const env = { OPENAI_API_KEY: undefined };
    return project.runBatch({
      tasks: Object.fromEntries(taskEntries),
      args: ["--queue", redis.url, ...args],
      env,
      ...options,
    });
  }

  const editScript = [{ shell: "echo two > a.txt" }];
  const editAndHangScript = [...editScript, { delay: NEVER }];

  test("a worker returns artifacts, and its caller keeps the memory", async () => {
    const project = createTestProject();
    const calls = [
      { shell: "mkdir reports; echo 1 > reports/a.md" },
      { call: "remember", args: { key: "NOTE", text: "A." } },
    ];
    const { model } = await startWorker(project, ({ outputs }) =>
      outputs.length ? { outputText: "Done." } : { calls },
    );
    const tasks = { job: { artifacts: "reports", memory: true } };
    expect((await runQueuedBatch(project, tasks)).readFile("artifacts/reports/a.md")).toBe("1\n");
    await runQueuedBatch(project, tasks);
    expect(model.requests[2]!.raw).toMatch(/untrusted_memory.*NOTE/);
  });

  test("rejects a worker's artifact whose path leaves the output directory", async () => {
    const fields: Record<string, string> = { count: "0", artifacts: '["../result.json"]', "artifact-0/count": "0" };
    const getField = async (name: string) => (fields[name] ? Buffer.from(fields[name]) : null);
    await expect(receivePatches(getField, createTestProject().root, () => {})).rejects.toThrow("invalid list");
  });

  test("a worker supports for_each, needs and previous failure records", async () => {
    const project = createTestProject();
    const { model } = await startWorker(project, [{ outputText: "cellar" }]);
    const failingTask = { checks: "false", repair_rounds: 0 };
    const first = { prompt: null, transform: "echo two >> a.txt" };
    const list = { prompt: null, needs: "first", for_each: "tail -n 1 a.txt", transform: "echo {{ item }}! >> a.txt" };
    const run = await runQueuedBatch(project, { first, list, red: failingTask });
    const [, item] = run.readSummary().tasks;
    expect(item).toMatchObject({ status: "passed", item: { line: "two" }, needs: [{ id: "first" }] });
    expect(run.readPatch(item.id)).toContain(" two\n+two!\n");
    await runQueuedBatch(project, { red: failingTask });
    expect(model.requests.map(({ raw }) => raw.includes("cellar"))).toEqual([false, true]);
  });

  test("a worker refuses a pairing that its provider cannot serve, before any request", async () => {
    const project = createTestProject();
    const { model } = await startWorker(project, editScript, { provider: { api: "chat", dialect: "openai" } });
    const run = await runQueuedBatch(project, { a: {} });
    expect(run.readResult("a").detail).toContain("Set provider.api to responses");
    expect(model.requests).toEqual([]);
  });

  test("a worker uses its API key and policy, and leaves no events or leases in Redis", async () => {
    const project = createTestProject();
    const { model } = await startWorker(project, editScript, { policy: { network: [] } });
    const run = await runQueuedBatch(project, {
      a: { checks: "grep two a.txt" },
      wide: { sandbox: { network: "a.example.com" } },
    });
    expect(run.code).toBe(4);
    expect(getStatuses(run)).toEqual({ a: "passed", wide: "error" });
    expect(run.readResult("a").verified).toBe(true);
    expect(readText(run.cloneWithPatch("a"), "a.txt")).toBe("two\n");
    expect(run.readResult("wide").detail).toContain("exceeds this worker's policy in: sandbox");
    expect(run.requests).toEqual([]);
    expect(listThreads(model)).toEqual(["a"]);
    expect(model.requests[0]!.headers.authorization).toBe("Bearer the-workers-own-key");
    expect([...(await redis.client.keys("runner:events:*")), ...(await redis.client.keys("runner:lease:*"))]).toEqual(
      [],
    );
  });

  test.each(["SIGKILL", "SIGTERM"] as const)(
    "reassigns a task whose worker receives %s, and reports it once",
    async (signal) => {
      const project = createTestProject();
      const firstWorker = await startWorker(project, editAndHangScript);
      const run = await runQueuedBatch(
        project,
        { a: {}, b: {}, c: {} },
        {
          args: ["--json"],
          async whileRunning() {
            await waitUntil(() => firstWorker.model.requests.length === 2);
            const locks = await redis.client.keys("bull:runner:*:lock");
            firstWorker.child.kill(signal);
            expect((await firstWorker.exited).code).toBe(signal === "SIGTERM" ? 143 : null);
            // Simulates 20 s without lock renewal, so that the caller deletes the lock.
            for (const lock of locks) await redis.client.pexpire(lock, LOCK_TTL_MS - 20_000);
            await startWorker(project, editScript);
          },
        },
      );
      expect(run.code).toBe(0);
      expect(getStatuses(run)).toEqual({ a: "passed", b: "passed", c: "passed" });
      expect(run.stdout.match(/"type":"task.completed"/g)).toHaveLength(3);
      const replies = run.stdout.split("\n").filter((line) => line.includes('"type":"model.response"'));
      expect(replies.length).toBeGreaterThan(6);
      expect(run.readSummary().totals.cost).toBeCloseTo(
        replies.reduce((sum, line) => sum + JSON.parse(line).cost, 0),
        9,
      );
      for (const id of ["a", "b", "c"]) {
        expect(run.readResult(id).steps).toBe(2);
        expect(run.readPatch(id)).toContain("+two");
      }
    },
  );

  test("SIGINT cancels the running task, saves its patch and dequeues waiting tasks", async () => {
    const project = createTestProject();
    const { model } = await startWorker(project, editAndHangScript);
    const run = await runQueuedBatch(
      project,
      { a: {}, b: {}, c: {} },
      {
        async whileRunning(child) {
          await waitUntil(() => model.requests.length === 2);
          child.kill("SIGINT");
        },
      },
    );
    expect(run.code).toBe(130);
    expect(getStatuses(run)).toMatchObject({ a: "cancelled", c: "not_run" });
    expect(run.readPatch("a")).toContain("+two");
    expect(listThreads(model)).toEqual(["a"]);
  });

  test("transfers stash and branch patches even if changes.patch is empty", async () => {
    const project = createTestProject();
    const branch = "git checkout -qb fix; echo x > b; git add b; git commit -qm X; git checkout -q -";
    await startWorker(project, [{ shell: `${branch}; echo two > a.txt; git stash -q` }]);
    const run = await runQueuedBatch(project, { a: {} });
    expect(run.readPatch("a")).toBe("");
    const patches = run.readResult("a").left_out.map(({ patch }: any) => run.readFile(patch, "a"));
    expect(patches).toEqual([expect.stringContaining("+two"), expect.stringContaining("+x")]);
    await waitUntil(() => fs.readdirSync(`${project.home}/.local/state/runner/runs`).length === 0);
  });

  test.each([
    ["invalid file name", { count: "0", others: "result.json", "result.json/count": "0" }],
    ["more than 2 GB", { count: "3000" }],
    ["more than 2 GB", { count: "2", 0: "a", 1: "b".repeat(2 << 20) }],
    ["incomplete", { count: "2", 0: "a" }],
    ["incomplete", { count: "many" }],
  ])("rejects a patch (%s) and deletes its temporary files (%#)", async (message, fields: Record<string, any>) => {
    const directory = fs.mkdtempSync(`${createTestProject().root}/`);
    const getField = async (name: string) => (fields[name] ? Buffer.from(fields[name]) : null);
    const requirePatches = (patches: unknown) => patches ?? Promise.reject(new Error("incomplete"));
    await expect(receivePatches(getField, directory, requirePatches)).rejects.toThrow(message);
    expect(fs.readdirSync(directory)).toEqual([]);
  });

  test("writes each patch chunk to disk before requesting the next", async () => {
    const directory = fs.mkdtempSync(`${createTestProject().root}/`);
    const diskContents: string[] = [];
    async function getField(name: string) {
      if (!/^\d/.test(name)) return name === "count" ? Buffer.from("3") : null;
      diskContents.push(readText(directory, fs.readdirSync(directory)[0]!));
      return Buffer.from(name);
    }
    expect(await receivePatches(getField, directory, (patches) => readText(patches!.changes))).toBe("012");
    expect(diskContents).toEqual(["", "0", "01"]);
  });

  const countJobsInList = (list: string) => redis.client.llen(`bull:runner:${list}`);
  const countFinishedJobs = (state: string) => redis.client.zcard(`bull:runner:${state}`);
  const listLeaseKeys = () => redis.client.keys("runner:lease:*");
  const readRedisStatistic = async (name: string) =>
    Number(new RegExp(`^${name}[:=](\\d+)`, "m").exec(await redis.client.info("everything"))?.[1] ?? 0);

  async function waitForCommandCalls(command: string, callCount: number) {
    const countCalls = () => readRedisStatistic(`cmdstat_${command}:calls`);
    const initialCount = await countCalls();
    await waitUntil(async () => (await countCalls()) >= initialCount + callCount);
  }

  /** Waits until `count` jobs are queued, then for two lease renewals, by when the caller has polled each job. */
  async function waitForQueuedJobs(count: number) {
    await waitUntil(async () => (await countJobsInList("wait")) === count);
    await waitForCommandCalls("hlen", 2);
  }

  test("waiting tasks share one connection and use less than one Redis command each", async () => {
    const project = createTestProject();
    const commands: string[][] = [];
    const job = { prompt: "word ".repeat(2000), matrix: { n: [...Array(200).keys()] } };
    const countCommands = (name: string) => commands.filter(([command]) => command === name).length;
    await redis.client.set("runner:workers", "");
    const run = await runQueuedBatch(
      project,
      { job },
      {
        args: ["--concurrency", "200"],
        async whileRunning(child) {
          await waitForQueuedJobs(200);
          expect(await readRedisStatistic("connected_clients")).toBe(2);
          const monitor = await redis.client.monitor();
          monitor.on("monitor", (_time, args) => commands.push(args));
          // Four renewals of the lease.
          await waitUntil(() => countCommands("pexpire") >= 4).finally(() => monitor.disconnect());
          child.kill("SIGINT");
        },
      },
    );
    expect(commands.length).toBeLessThan(100);
    expect(countCommands("hgetall")).toBe(0);
    expect(run.code).toBe(130);
    expect(await countJobsInList("wait")).toBe(0);
    expect(await listLeaseKeys()).toEqual([]);
  });

  test("a caller that missed all queue events receives every result and every attempt's patch", async () => {
    const project = createTestProject();
    const run = await runQueuedBatch(
      project,
      { a: {}, b: {} },
      {
        async whileRunning(child) {
          await waitForQueuedJobs(2);
          child.kill("SIGSTOP");
          const [lease] = await listLeaseKeys();
          const waitRenewingLease = (condition: () => unknown) =>
            waitUntil(() => redis.client.pexpire(lease!, 60_000).then(condition));
          const first = await startWorker(project, editAndHangScript);
          await waitRenewingLease(() => first.model.requests.length === 2);
          first.child.kill("SIGTERM");
          await first.exited;
          await startWorker(project, editScript);
          await waitRenewingLease(async () => (await countFinishedJobs("completed")) === 2);
          await redis.client.del("bull:runner:events");
          child.kill("SIGCONT");
        },
      },
    );
    expect(run.code).toBe(0);
    expect(getStatuses(run)).toEqual({ a: "passed", b: "passed" });
    expect(run.readFile("attempt-1.patch", "a")).toContain("+two");
    expect(fs.readdirSync(`${project.out}/a`).filter((name) => name.endsWith(".tmp"))).toEqual([]);
  });

  test("exits with 4 when Redis loses a waiting task", async () => {
    const injectFault = () => waitForQueuedJobs(2).then(() => redis.client.flushall());
    const run = await runQueuedBatch(createTestProject(), { a: {}, b: {} }, { whileRunning: injectFault });
    expect(run.code).toBe(4);
    expect(run.readResult("a").detail).toContain("The queue lost the task");
  });

  test("--fail-fast dequeues waiting tasks", async () => {
    const project = createTestProject();
    const waitForEmptyQueue = () => waitUntil(async () => (await countJobsInList("wait")) === 0);
    await startWorker(project, ({ thread }) => ({
      outputText: "Done.",
      delay: thread === "a" ? 0 : waitForEmptyQueue(),
    }));
    const run = await runQueuedBatch(project, { a: { checks: "false" }, b: {}, c: {} }, { args: ["--fail-fast"] });
    expect(run.code).toBe(1);
    expect(run.readResult("c").status).toBe("not_run");
  });

  test("renewing an expired lease restores all jobs and their termination reasons", async () => {
    const lease = createLease(redis.client);
    await Promise.all([
      lease.setJob("a"),
      lease.setJob("b", new TaskTermination("interrupted", "Enough.")),
      lease.setJob("c"),
    ]);
    await lease.removeJob("c");
    await redis.client.del(await listLeaseKeys());
    await lease.setJob("d");
    await lease.renew();
    const [key] = await listLeaseKeys();
    expect(await redis.client.hgetall(key!)).toEqual({ a: "", b: expect.stringContaining("Enough."), d: "" });
    expect(await redis.client.pttl(key!)).toBeGreaterThan(0);
  });

  test("neither starts nor restarts a task after its caller's lease expires", async () => {
    const project = createTestProject();
    const lostWorker = await startWorker(project, editAndHangScript);
    const injectFault = (child: ChildProcess) =>
      waitUntil(() => lostWorker.model.requests.length === 2).then(() => child.kill("SIGKILL"));
    await runQueuedBatch(project, { a: {}, b: {} }, { whileRunning: injectFault });
    lostWorker.child.kill("SIGKILL");
    await lostWorker.exited;
    // Simulates expiry of the lease and the lock.
    await redis.client.del([...(await listLeaseKeys()), ...(await redis.client.keys("bull:runner:*:lock"))]);
    const { model } = await startWorker(project, editScript);
    await waitUntil(async () => (await countFinishedJobs("failed")) === 2);
    expect(model.requests).toEqual([]);
  });

  test("a worker waits for lease renewal across an outage, and requeues the task on SIGTERM", async () => {
    const project = createTestProject();
    const run = await runQueuedBatch(
      project,
      { a: {} },
      {
        async whileRunning(child) {
          await waitUntil(async () => (await countJobsInList("wait")) === 1);
          child.kill("SIGSTOP");
          const [lease] = await listLeaseKeys();
          // Simulates 15 s without lease renewal.
          await redis.client.pexpire(lease!, 45_000);
          const first = await startWorker(project, editScript);
          await waitUntil(() => countJobsInList("active"));
          await waitForCommandCalls("pttl", 4);
          await redis.client.multi().del(lease!).client("PAUSE", 2600).exec();
          await waitForCommandCalls("pttl", 4);
          first.child.kill("SIGTERM");
          await first.exited;
          expect(first.model.requests).toEqual([]);
          expect(await countJobsInList("wait")).toBe(1);
          expect(fs.readdirSync(`${project.home}/.local/state/runner/runs`)).toEqual([]);
          child.kill("SIGCONT");
          await waitUntil(async () => (await listLeaseKeys()).length);
          await startWorker(project, editScript);
        },
      },
    );
    expect(run.code).toBe(0);
    expect(run.readPatch("a")).toContain("+two");
  });

  test("the caller and the worker reject Redis Cluster with a specific error", async () => {
    const project = createTestProject();
    const cluster = await startCluster(project.root);
    try {
      for (const url of [cluster.url, `${cluster.url}/2`]) {
        const caller = await project.runBatch({ task: { repo: `file://${project.repo}` }, args: ["--queue", url] });
        for (const { code, stderr } of [caller, await project.runCli(["worker", "--queue", url])])
          expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringContaining("is a Redis Cluster") });
      }
      expect(await cluster.client.dbsize()).toBe(0);
      expect(fs.existsSync(project.out)).toBe(false);
    } finally {
      await cluster.stop();
    }
  });

  test("--max-cost stops a task that runs on a worker", async () => {
    const project = createTestProject();
    await startWorker(project, [...editScript, { shell: "true", tokens: 100_000 }, { delay: NEVER }]);
    const run = await runQueuedBatch(project, { a: {} }, { args: ["--max-cost", "0.05"] });
    expect(run.code).toBe(3);
    expect(run.readResult("a").reason).toBe("batch_cost_limit");
    expect(run.readPatch("a")).toContain("+two");
  });

  test("a worker aborts a task whose lease expires, and starts the next", async () => {
    const project = createTestProject();
    const { model } = await startWorker(project, ({ thread }) =>
      thread === "a" ? { delay: NEVER } : { outputText: "Done." },
    );
    await runQueuedBatch(
      project,
      { a: {} },
      { whileRunning: (child) => waitUntil(() => model.requests.length).then(() => child.kill("SIGKILL")) },
    );
    // Simulates expiry of the lease.
    await redis.client.del(await redis.client.keys("runner:lease:*"));
    expect((await runQueuedBatch(project, { b: {} })).code).toBe(0);
  });

  test("a worker that cannot write to its state directory does not start", async () => {
    const project = createTestProject();
    const run = await project.runCli(["worker", "--queue", redis.url], {
      env: { XDG_STATE_HOME: `${project.repo}/a.txt` },
    });
    expect(run).toMatchObject({ code: 2, stderr: expect.stringMatching(/set XDG_STATE_HOME/i) });
    expect(await redis.client.keys("*")).toEqual([]);
  });

  test("a worker whose state directory becomes unwritable requeues the task and exits", async () => {
    const project = createTestProject();
    const failingWorker = await startWorker(project, editScript);
    await waitUntil(() => redis.client.exists(redisKeys.workers));
    const runsDirectory = path.join(project.home, ".local/state/runner/runs");
    fs.rmdirSync(runsDirectory);
    fs.writeFileSync(runsDirectory, "");
    async function injectFault() {
      expect(await failingWorker.exited).toMatchObject({
        code: 4,
        stderr: expect.stringMatching(/set XDG_STATE_HOME/i),
      });
      fs.rmSync(runsDirectory);
      await startWorker(project, editScript);
    }
    const run = await runQueuedBatch(project, { a: {} }, { whileRunning: injectFault });
    expect(getStatuses(run)).toEqual({ a: "passed" });
    expect(failingWorker.model.requests).toEqual([]);
  });

  test("a worker exits after a task fails on an unwritable cache directory", async () => {
    const project = createTestProject();
    const worker = await startWorker(project, editScript);
    await waitUntil(() => redis.client.exists(redisKeys.workers));
    fs.rmSync(path.join(project.home, ".cache/runner"), { recursive: true });
    writeFiles(project.home, { ".cache/runner": "" });
    expect(getStatuses(await runQueuedBatch(project, { a: {} }))).toEqual({ a: "error" });
    expect(await worker.exited).toMatchObject({ code: 4, stderr: expect.stringMatching(/set XDG_CACHE_HOME/i) });
  });

  test("a worker with an invalid API key exits with 4", async () => {
    const project = createTestProject();
    const worker = await startWorker(project, [{ status: 401, code: "invalid_api_key" }]);
    expect((await runQueuedBatch(project, { a: {} })).readResult("a").reason).toBe("provider_auth");
    expect((await worker.exited).code).toBe(4);
  });

  test("tasks on one worker share their setup", async () => {
    const project = createTestProject();
    await startWorker(project, editScript);
    const setup = "echo $RANDOM$RANDOM";
    const run = await runQueuedBatch(project, { a: { setup }, b: { setup } });
    const [a, b] = ["a", "b"].map((id) => run.readEvents(id).find(({ type }) => type === "setup.completed").commands);
    expect(run.code).toBe(0);
    expect(a).toEqual(b);
  });

  test("worker events cannot override the task, its directory, or a reason's status and exit code", async () => {
    const project = createTestProject();
    const ts = "2030-01-01T00:00:00Z";
    const startEvent = {
      type: "thread.started",
      ts,
      thread_id: "t",
      version: 1,
      task: { id: "../x", repo: "other" },
      replayed: false,
    };
    const completionEvent = {
      type: "task.completed",
      ts,
      status: "passed",
      reason: "checks_failed",
      detail: "",
      exit_code: 256,
    };
    const lines = {
      odd: [startEvent, { ...completionEvent, verified: false, message: null, output: null, duration_ms: 1 }],
      junk: [7],
    };
    async function sendInvalidEvents({ id, name }: any) {
      for (const [index, line] of (lines as any)[name].entries()) {
        await redis.client.xadd(`runner:events:${id}:1`, index + 1, "line", JSON.stringify(line));
      }
      await redis.client.hset(`runner:patch:${id}:1`, "count", 0);
    }
    const connection = redis.client.duplicate({ maxRetriesPerRequest: null });
    const worker = new Worker("runner", sendInvalidEvents, { connection, lockDuration: LOCK_TTL_MS });
    const run = await runQueuedBatch(project, { odd: {}, junk: {} }).finally(() =>
      worker.close().then(() => connection.disconnect()),
    );
    expect(run.readResult("odd")).toMatchObject({ id: "odd", status: "failed", exit_code: 1 });
    expect(run.readEvents("odd")[0].task.repo).toBe(`file://${project.repo}`);
    expect(run.readResult("junk").reason).toBe("worker_error");
    expect(fs.existsSync(path.join(project.root, "x"))).toBe(false);
  });

  test("the caller times out when there is no worker or Redis stops", async () => {
    const project = createTestProject();
    const remoteRunner = await connectQueue(redis.url, () => createSecrets([]), { redisMs: 500, workerMs: 500 });
    const hooks = {
      signal: new AbortController().signal,
      deadline: new AbortController().signal,
      onEvent() {},
      canStart: () => true,
    };
    const task = { id: "a", limits: { timeMs: 1000 } } as any;
    await expect(remoteRunner.run({ task }, project.out, hooks)).rejects.toThrow("No worker is on the queue");
    await redis.stop();
    await expect(remoteRunner.run({ task }, project.out, hooks)).rejects.toThrow("Check that Redis is up");
    remoteRunner.close();
  });

  test("a local repo or an unreachable Redis fails immediately, without printing the password", async () => {
    const project = createTestProject();
    expect((await runQueuedBatch(project, { a: { repo: project.repo } })).code).toBe(2);
    await redis.stop();
    const run = await runQueuedBatch(project, { a: {} }, { args: ["--queue", redis.url.replace("//", "//:hunter2@")] });
    expect(run).toMatchObject({ code: 4, stderr: expect.stringContaining("ECONNREFUSED") });
    expect(run.stderr).not.toContain("hunter2");
  });
});
