// Compares a batch on a project that needs installing and compiling with an optimized `codex exec` wrapper script,
// which builds once, copies the built checkout for each task, then runs the check and `git diff` in that copy.
import { formatPatch } from "../test/support/model-server.ts";
import { createCodexCommand, toCodexStep } from "./codex.ts";
import {
  type BenchFixture,
  computeMedian,
  createArray,
  createFixture,
  createRunnerCommand,
  measureCommands,
  prepareBatchArguments,
  writeFiles,
} from "./harness.ts";

const ROUNDS = 3;
const [SETUP, CHECK] = ["sh install.sh", "make -s check"];

const generateSource = (name: string) =>
  createArray(
    30,
    (index) => `long ${name}_${index}(long n) { long sum = 0; while (n--) sum += n * n % ${index + 3}; return sum; }\n`,
  ).join("");
const generateSources = (directory: string) =>
  Object.fromEntries(
    createArray(20, (index) => [`${directory}/part${index}.c`, generateSource(`${directory}${index}`)]),
  );

const FILES = {
  ...generateSources("src"),
  ...generateSources("third_party"),
  "src/limit.c": "int main(void) { return 7 != 8; }\n",
  "install.sh": "mkdir deps && cd deps && cc -O2 -c ../third_party/*.c\n",
  Makefile: "CFLAGS = -O2\ncheck: app\n\t./app\napp: $(subst .c,.o,$(wildcard src/*.c))\n\t$(CC) -o $@ $^ deps/*.o\n",
  ".gitignore": "deps/\n*.o\n/app\n",
};

const SCRIPT = [
  { shell: CHECK },
  ...createArray(8, (index) => ({ shell: `head -3 src/part${index}.c` })),
  {
    patch: formatPatch(
      "*** Update File: src/limit.c",
      "@@",
      "-int main(void) { return 7 != 8; }",
      "+int main(void) { return 8 != 8; }",
    ),
  },
  { shell: CHECK },
  { outputText: "Done." },
].map((step) => ({ ...step, delay: 100 }));

async function runInProject(action: (fixture: BenchFixture) => Promise<number>): Promise<number> {
  const fixture = createFixture(0);
  writeFiles(fixture.repo, FILES);
  fixture.git("add", "-A");
  fixture.git("commit", "-qm", "Add the project");
  return action(fixture).finally(fixture.remove);
}

async function measureRunner(fixture: BenchFixture, taskCount: number) {
  const args = prepareBatchArguments(fixture, taskCount, { setup: SETUP, checks: CHECK, run_if: "checks_fail" });
  return (await measureCommands(SCRIPT, (url) => [createRunnerCommand(fixture, args, url)])).ms;
}

async function measureCodexScript(fixture: BenchFixture, taskCount: number) {
  const build = { argv: ["sh", "-c", `${SETUP} && ! ${CHECK}`], cwd: fixture.repo, env: fixture.env };
  const copyScript = `cp -a . "$0" && cd "$0" && "$@" && ${CHECK} && git diff`;
  const createCommands = (url: string) =>
    createArray(taskCount, (index) => {
      const { argv, ...rest } = createCodexCommand(fixture, url, index);
      return { ...rest, argv: ["sh", "-c", copyScript, `${fixture.root}/copy${index}`, ...argv] };
    });
  return (
    (await measureCommands([], () => [build])).ms +
    (await measureCommands(SCRIPT.map(toCodexStep), createCommands, { width: taskCount })).ms
  );
}

export async function compareBuilds() {
  console.log("| Install, build and fix | runner, ms | codex exec and a script, ms | Ratio |\n|---|---|---|---|");
  for (const taskCount of [12, 1]) {
    const [runnerTimes, codexTimes]: number[][] = [[], []];
    for (let round = 0; round < ROUNDS; round++) {
      runnerTimes!.push(await runInProject((fixture) => measureRunner(fixture, taskCount)));
      if (process.env.CODEX_BIN)
        codexTimes!.push(await runInProject((fixture) => measureCodexScript(fixture, taskCount)));
    }
    const [runnerMs, codexMs] = [computeMedian(runnerTimes!), computeMedian(codexTimes!)];
    console.log(
      `| ${taskCount} at once | ${runnerMs.toFixed(0)} | ${codexMs ? `${codexMs.toFixed(0)} | ${(codexMs / runnerMs).toFixed(2)}x` : "|"} |`,
    );
  }
  console.log();
}
