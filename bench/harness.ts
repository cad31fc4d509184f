// A temporary repository with a scripted model, and helpers that measure programs running against them.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { formatPatch, type Script, type Step, startModelServer } from "../test/support/model-server.ts";

export const DIST = path.resolve("dist");
export type BenchFixture = ReturnType<typeof createFixture>;

const GIT_SETTINGS = ["user.name=Bench", "user.email=bench@example.com", "commit.gpgSign=false", "gc.auto=0"];

export const runGit = (cwd: string, ...args: string[]) =>
  execFileSync("git", [...GIT_SETTINGS.flatMap((setting) => ["-c", setting]), ...args], {
    cwd,
    encoding: "utf8",
    stdio: "pipe",
  });

export function writeFiles(directory: string, files: Record<string, string | Buffer>) {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(directory, name)), { recursive: true });
    fs.writeFileSync(path.join(directory, name), content);
  }
}

export const createArray = <Value>(count: number, createItem: (index: number) => Value) =>
  Array.from({ length: count }, (_, index) => createItem(index));
const getModulePath = (index: number) => `lib/part${index % 64}/module${index}.py`;
export const generateModules = (count: number, prefix = "", word = "LIMIT") =>
  Object.fromEntries(
    createArray(count, (index) => [
      prefix + getModulePath(index),
      createArray(100, (line) => `${word}_${index}_${line} = ${line}\n`).join(""),
    ]),
  );

/** Returns a script of `responseCount` steps that reads files, makes one edit and finishes. */
export const createScript = (responseCount: number, delay = 0): Step[] =>
  [
    ...createArray(responseCount - 2, (index) => ({ shell: `cat ${getModulePath(index % 200)} # ${index}` })),
    { patch: formatPatch(`*** Update File: ${getModulePath(0)}`, "@@", "-LIMIT_0_7 = 7", "+LIMIT_0_7 = 8") },
    { outputText: "Done." },
  ].map((step) => ({ ...step, delay }));

export function createFixture(fileCount: number) {
  const root = fs.mkdtempSync("/var/tmp/runner-bench-");
  const [repo, home, out] = ["repo", "home", "out"].map((name) => path.join(root, name)) as [string, string, string];
  const env = { PATH: process.env.PATH, HOME: home, LANG: "C.UTF-8", OPENAI_API_KEY: "made-up-key-for-the-benchmark" };
  const git = (...args: string[]) => runGit(repo, ...args);
  fs.mkdirSync(home);
  writeFiles(repo, { ...generateModules(fileCount), ".gitignore": "deps/\n" });
  for (const args of ["init -q -b main", "add -A", "commit -qm Start"]) git(...args.split(" "));
  return { root, repo, home, out, env, git, remove: () => execFileSync("rm", ["-rf", root]) };
}

/** Writes `count` task files and a config, and returns the `runner batch` arguments for them. */
export function prepareBatchArguments(
  { root, out }: Pick<BenchFixture, "root" | "out">,
  count: number,
  task: object = {},
): string[] {
  const config = {
    provider: { dialect: "openai" },
    models: { "gpt-6.2-sol": { compact_at: 9e6, context_window: 1e7 } },
  };
  for (const directory of [out, `${root}/tasks`]) fs.rmSync(directory, { recursive: true, force: true });
  writeFiles(root, { "runner.yaml": JSON.stringify(config) });
  writeFiles(
    `${root}/tasks`,
    Object.fromEntries(
      createArray(count, (index) => [
        `t${index}.yaml`,
        JSON.stringify({ prompt: `Raise the limit. THREAD-${index}`, ...task }),
      ]),
    ),
  );
  return ["batch", `${root}/tasks`, "--config", `${root}/runner.yaml`, "--out", out, "--max-cost", "1e6"];
}

export interface BenchCommand {
  argv: string[];
  cwd: string;
  env: object;
}

export const createRunnerCommand = (
  fixture: Pick<BenchFixture, "repo"> & { env: object },
  args: string[],
  url = "http://127.0.0.1:9",
): BenchCommand => ({
  argv: [process.execPath, `${DIST}/cli.js`, ...args],
  cwd: fixture.repo,
  env: { ...fixture.env, OPENAI_BASE_URL: url },
});

const readProcFile = (pid: number | string, name: string) => fs.readFileSync(`/proc/${pid}/${name}`, "latin1");

/** System-wide CPU time minus this process (the mock model). A sandbox's CPU time is not reported to its parent. */
function readCpuMs(): number {
  const ticks = /^cpu +(\d+) (\d+) (\d+)/.exec(fs.readFileSync("/proc/stat", "latin1"))!.slice(1);
  const { user, system } = process.cpuUsage();
  return ticks.reduce((sum, count) => sum + 10 * Number(count), 0) - (user + system) / 1000;
}

function sumDescendantMemoryMb(pid: number | string): number {
  let total = 0;
  try {
    for (const thread of fs.readdirSync(`/proc/${pid}/task`)) {
      for (const child of readProcFile(pid, `task/${thread}/children`).match(/\d+/g) ?? []) {
        total +=
          sumDescendantMemoryMb(child) +
          Number(/\nPss: +(\d+)/.exec(readProcFile(child, "smaps_rollup"))?.[1] ?? 0) / 1024;
      }
    }
  } catch {
    // The process exited during the read.
  }
  return total;
}

/** Runs the commands, `concurrency` at a time, against a mock model that follows `script`. */
export async function measureCommands(
  script: Script,
  createCommands: (url: string) => BenchCommand[],
  { width: concurrency = 1, memory = false } = {},
) {
  let firstRequestBytes = 0;
  const respond: Script = (request, index) => {
    firstRequestBytes ||= request.raw.length;
    return Array.isArray(script) ? (script[index] ?? { outputText: "Done." }) : script(request, index);
  };
  const model = await startModelServer(respond, { record: false });
  await using cleanup = new AsyncDisposableStack();
  cleanup.defer(model.close);
  const pendingCommands = createCommands(model.url);
  let peakMb = 0;
  if (memory) cleanup.use(setInterval(() => (peakMb = Math.max(peakMb, sumDescendantMemoryMb(process.pid))), 200));
  const [start, cpuAtStart] = [performance.now(), readCpuMs()];
  const runAll = async () => {
    for (let command = pendingCommands.shift(); command; command = pendingCommands.shift()) {
      const [program, ...args] = command.argv;
      const child = spawn(program!, args, {
        cwd: command.cwd,
        env: command.env as NodeJS.ProcessEnv,
        stdio: ["ignore", "pipe", "pipe"],
      });
      let outputTail = "";
      for (const stream of [child.stdout, child.stderr])
        stream.on("data", (chunk) => (outputTail = (outputTail + chunk).slice(-1000)));
      if ((await once(child, "close"))[0] !== 0) throw new Error(`${command.argv.join(" ")} failed:\n${outputTail}`);
    }
  };
  // No command may outlive a failure and disturb the next measurement.
  const outcomes = await Promise.allSettled(createArray(concurrency, runAll));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  return {
    ms: performance.now() - start,
    "CPU ms": readCpuMs() - cpuAtStart,
    MB: peakMb,
    bytes: firstRequestBytes,
  };
}

export const computeMedian = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1]!;
