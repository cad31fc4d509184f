import fs from "node:fs";
import { expect } from "@jest/globals";
import type { BatchOptions, Project } from "./project.ts";

/** Runs `command` as the agent and asserts that it completed. `createToolOutput` is the output that the model received. */
export async function runAgentCommand(project: Project, command: string, options: BatchOptions = {}) {
  const run = await project.runBatch({ script: [{ shell: `${command}\necho "END$((1+1))"` }], ...options });
  const toolOutput = run.requests.at(-1)?.outputs[0] ?? run.stdout + run.stderr;
  expect(toolOutput).toContain("END2");
  return { ...run, toolOutput };
}

/** Lists the PIDs of the host processes whose command line contains `substring`. */
const findProcesses = (substring: string) =>
  fs.readdirSync("/proc").filter((pid) => {
    try {
      return /^\d+$/.test(pid) && fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(substring);
    } catch {
      return false;
    }
  });

/** Returns a `sleep` command whose argument is unique across tests. */
export const createUniqueSleep = () => `sleep 900.${process.pid}${Math.floor(Math.random() * 1e9)}`;
export const isRunning = (sleepCommand: string) => findProcesses(sleepCommand.replace(" ", "\0")).length > 0;
