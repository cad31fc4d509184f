// Runs the same scripted workloads alternately on the runner and, if CODEX_BIN is set, on `codex exec`.

import type { Step } from "../test/support/model-server.ts";
import { createCodexCommand, toCodexStep } from "./codex.ts";
import {
  type BenchFixture,
  computeMedian,
  createArray,
  createFixture,
  createRunnerCommand,
  createScript,
  measureCommands,
  prepareBatchArguments,
} from "./harness.ts";

const WORKLOADS = [
  { name: "4 steps", script: createScript(4), units: ["ms", "bytes"], rounds: 15 },
  { name: "150 steps", script: createScript(150), units: ["ms", "CPU ms"] },
  { name: "20 steps in 20,000 files", script: createScript(20), files: 20_000, units: ["ms"], rounds: 7 },
  { name: "32 tasks, 16 at a time", script: createScript(12, 50), tasks: 32, units: ["ms", "CPU ms"] },
  { name: "16 tasks at once", script: createScript(6, 700), tasks: 16, units: ["MB"] },
] as const;
const CONCURRENCY = 16;

function measureCodex(fixtures: BenchFixture[], script: readonly Step[], memory: boolean) {
  for (const fixture of fixtures) fixture.git("checkout", "-q", ".");
  const { home } = fixtures[0]!;
  const createCommands = (url: string) =>
    fixtures.map((fixture, index) => createCodexCommand({ ...fixture, home }, url, index));
  return measureCommands(script.map(toCodexStep), createCommands, { width: CONCURRENCY, memory });
}

export async function compareWithPeer() {
  console.log("| Work | runner | codex exec | Ratio |\n|---|---|---|---|");
  for (const workload of WORKLOADS) {
    const {
      name,
      script,
      units,
      files = 200,
      tasks = 1,
      rounds = 3,
    } = workload as typeof workload & Record<string, number>;
    const memory = units[0] === "MB";
    const fixture = createFixture(files);
    // Codex modifies the checkout directly, so each task needs a separate one. Creating them is not timed.
    const checkouts = process.env.CODEX_BIN ? createArray(tasks, () => createFixture(files)) : [];
    const pairs = [];
    for (let round = 0; round <= rounds; round++) {
      const args = [...prepareBatchArguments(fixture, tasks), "--concurrency", `${CONCURRENCY}`];
      const runnerMetrics = await measureCommands([...script], (url) => [createRunnerCommand(fixture, args, url)], {
        memory,
      });
      const codexMetrics = checkouts.length ? await measureCodex(checkouts, script, memory) : undefined;
      if (round > 0) pairs.push({ runnerMetrics, codexMetrics });
    }
    for (const unit of units) {
      const [runnerMetrics, codexMetrics] = [
        computeMedian(pairs.map((pair) => pair.runnerMetrics[unit])),
        computeMedian(pairs.map((pair) => pair.codexMetrics?.[unit] ?? 0)),
      ];
      const peer = codexMetrics ? `${codexMetrics.toFixed(0)} | ${(codexMetrics / runnerMetrics).toFixed(1)}x` : "|";
      console.log(`| ${unit === "bytes" ? "First request" : name}, ${unit} | ${runnerMetrics.toFixed(0)} | ${peer} |`);
    }
    for (const usedFixture of [fixture, ...checkouts]) usedFixture.remove();
  }
}
