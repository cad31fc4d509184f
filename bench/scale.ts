// Runs each job at 1x and 10x input size to detect superlinear growth.
import { randomBytes } from "node:crypto";
import { formatPatch, type Step } from "../test/support/model-server.ts";
import {
  type BenchFixture,
  createArray,
  createFixture,
  createRunnerCommand,
  createScript,
  DIST,
  generateModules,
  measureCommands,
  prepareBatchArguments,
  writeFiles,
} from "./harness.ts";

const measureBatch = (fixture: BenchFixture, script: Step[], task = {}, count = 1) => {
  const args = prepareBatchArguments(fixture, count, { limits: { steps: 9999, cost: 1e5, tokens: 1e12 }, ...task });
  return measureCommands(script, (url) => [createRunnerCommand(fixture, args, url)], { memory: true });
};
const measureCli = (fixture: BenchFixture, ...args: string[]) =>
  measureCommands([], (url) => [createRunnerCommand(fixture, args, url)], { memory: true });
const taskWithCheck = { checks: "true" };
const createRewriteStep = (count: number) => {
  const files = Object.keys(generateModules(count));
  return {
    patch: formatPatch(
      ...files.flatMap((file, index) => [
        `*** Update File: ${file}`,
        "@@",
        `-LIMIT_${index}_7 = 7`,
        `+LIMIT_${index}_7 = 8`,
      ]),
    ),
  };
};

function measureAction(fixture: BenchFixture, script: Step[]) {
  writeFiles(fixture.root, { "event.json": "{}", output: "", summary: "" });
  const createEnv = (url: string) => ({
    ...{
      ...fixture.env,
      RUNNER_TEMP: fixture.home,
      GITHUB_WORKSPACE: fixture.repo,
      GITHUB_REPOSITORY: "example/app",
      GITHUB_API_URL: url,
    },
    ...{ GITHUB_EVENT_NAME: "schedule", GITHUB_EVENT_PATH: `${fixture.root}/event.json` },
    ...{ GITHUB_OUTPUT: `${fixture.root}/output`, GITHUB_STEP_SUMMARY: `${fixture.root}/summary` },
    ...{
      INPUT_PROMPT: "Raise the limit.",
      INPUT_CHECKS: "true",
      "INPUT_BASE-URL": url,
      "INPUT_UPLOAD-ARTIFACT": "false",
    },
    "INPUT_OPENAI-API-KEY": fixture.env.OPENAI_API_KEY,
    "INPUT_GITHUB-TOKEN": "made-up-token-for-the-benchmark",
  });
  return measureCommands(
    script,
    (url) => [{ argv: [process.execPath, `${DIST}/action.js`], cwd: fixture.repo, env: createEnv(url) }],
    {
      memory: true,
    },
  );
}

interface ScaleJob {
  size: number;
  /** Whether `size` is the number of files in the repository. */
  isFileCount?: boolean;
  run(fixture: BenchFixture, size: number): ReturnType<typeof measureCommands>;
}

const JOBS: Record<string, ScaleJob> = {
  "A checked task: tracked files": {
    size: 5000,
    isFileCount: true,
    run: (fixture) => measureBatch(fixture, createScript(4), taskWithCheck),
  },
  "The same in the Action": {
    size: 5000,
    isFileCount: true,
    run: (fixture) => measureAction(fixture, createScript(4)),
  },
  "The same in a copy": {
    size: 5000,
    isFileCount: true,
    run: (fixture) => measureBatch(fixture, createScript(4), { ...taskWithCheck, sandbox: { workspace: "copy" } }),
  },
  "MB of ignored dependencies": {
    size: 100,
    run(fixture, size) {
      for (let index = 0; index < size; index++)
        writeFiles(fixture.repo, {
          ...generateModules(50, `deps/package${index}/`),
          [`deps/package${index}/blob`]: randomBytes(900_000),
        });
      return measureBatch(fixture, createScript(4), taskWithCheck);
    },
  },
  "Uncommitted files": {
    size: 500,
    isFileCount: true,
    run(fixture, size) {
      writeFiles(fixture.repo, {
        ...generateModules(size / 2, "", "DIRTY"),
        ...generateModules(size / 2, "new/"),
        ...generateModules(1),
      });
      return measureBatch(fixture, createScript(4), taskWithCheck);
    },
  },
  "Files in one patch": {
    size: 500,
    isFileCount: true,
    run: (fixture, size) => measureBatch(fixture, [createRewriteStep(size)], taskWithCheck),
  },
  "MB in one new binary file": {
    size: 5,
    run: (fixture, size) => measureBatch(fixture, [{ shell: `head -c ${size}M /dev/urandom > blob` }], taskWithCheck),
  },
  "MB in one new source file": {
    size: 10,
    run(fixture, size) {
      const lines = "seq -f '// %.0f: the quick brown fox jumps over the lazy dog' 9999999";
      return measureBatch(fixture, [{ shell: `${lines} | head -c ${size}M > bundle.js` }], taskWithCheck);
    },
  },
  "MB of one command's output": {
    size: 20,
    run: (fixture, size) => measureBatch(fixture, [{ shell: `yes | head -c ${size}M` }]),
  },
  "Steps in one thread": {
    size: 200,
    run: (fixture, size) =>
      measureBatch(
        fixture,
        createArray(size, (index) => ({ shell: `echo ${index}` })),
      ),
  },
  "Tasks in one batch": { size: 100, run: (fixture, size) => measureBatch(fixture, createScript(4), {}, size) },
  "`validate`: task files": {
    size: 100,
    run: (fixture, size) => measureCli(fixture, "validate", prepareBatchArguments(fixture, size)[1]!),
  },
  "`resume`: steps so far": {
    size: 200,
    async run(fixture, size) {
      await measureBatch(
        fixture,
        createArray(size, (index) => ({ shell: `echo ${index} >> log` })),
      );
      return measureCli(fixture, "resume", `${fixture.out}/t0`, "Go on.", "--config", `${fixture.root}/runner.yaml`);
    },
  },
  "`report`: tasks": {
    size: 100,
    run: (fixture, size) =>
      measureBatch(fixture, createScript(4), {}, size).then(() => measureCli(fixture, "report", fixture.out)),
  },
  "`publish --dry-run`: files in the patch": {
    size: 500,
    isFileCount: true,
    async run(fixture, size) {
      fixture.git("remote", "add", "origin", "https://github.com/example/app.git");
      await measureBatch(fixture, [createRewriteStep(size)], { publish: { pull_request: true } });
      return measureCli(fixture, "publish", fixture.out, "--dry-run");
    },
  },
};

/** A shorter run has too few memory samples to measure its peak. */
const MIN_SAMPLED_MS = 1000;

export async function measureScale(jobFilter = "") {
  console.log("| Job | Size | ms | Peak MB | Ten times the size, ms | Peak MB |\n|---|---|---|---|---|---|");
  for (const [name, { size, isFileCount, run }] of Object.entries(JOBS).filter(([name]) => name.includes(jobFilter))) {
    const metrics = [];
    for (const scaled of [size, size * 10]) {
      const fixture = createFixture(isFileCount ? scaled : 200);
      await measureBatch(fixture, createScript(4));
      metrics.push(await run(fixture, scaled).finally(fixture.remove));
    }
    const cells = metrics.flatMap(({ ms, MB }) => [ms.toFixed(0), ms > MIN_SAMPLED_MS ? MB.toFixed(0) : ""]);
    console.log(`| ${[name, size, ...cells].join(" | ")} |`);
  }
}
