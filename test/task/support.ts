import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { afterAll } from "@jest/globals";
import { InvalidInputError } from "../../src/lib/errors.ts";
import { loadConfig } from "../../src/task/config/load.ts";
import { type LoadOptions, loadTasks } from "../../src/task/load-tasks.ts";
import { type Files, writeFiles } from "../support/project.ts";

/** Returns the lines of the `InvalidInputError` that `action` must throw. */
export async function captureErrorLines(action: () => unknown): Promise<string[]> {
  try {
    await action();
  } catch (error) {
    if (error instanceof InvalidInputError) return error.message.split("\n");
    throw error;
  }
  throw new Error("Expected InvalidInput, but nothing was thrown.");
}

/** Returns helpers that create a temporary repository and load its tasks. Its `runner.yaml` is trusted. */
export function useTaskRepositories() {
  const scratch = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "runner-tasks-")));
  afterAll(() => fs.rmSync(scratch, { recursive: true }));
  function createRepository(files: Files = {}) {
    const cwd = path.join(fs.mkdtempSync(path.join(scratch, "case-")), "repo");
    writeFiles(cwd, { ".git/config": "", ".git/HEAD": "", ...files });
    const readConfig = () => loadConfig({ cwd, env: {}, trusted: true });
    const load = (patterns = ["tasks"], options: Partial<LoadOptions> = {}) =>
      loadTasks(patterns, { cwd, config: readConfig(), ...options });
    return {
      cwd,
      readConfig,
      load,
      loadErrors: (...args: Parameters<typeof load>) => captureErrorLines(() => load(...args)),
    };
  }
  const createRepositoryWithTask = (text: Files[string], files?: Files) =>
    createRepository({ "tasks/job.yaml": text, ...files });
  return {
    createRepository,
    createRepositoryWithTask,
    loadFileTasks: (text: Files[string], files?: Files) =>
      createRepositoryWithTask(text, files).load(["tasks/job.yaml"]),
    loadTask: async (text: Files[string], files?: Files) =>
      (await createRepositoryWithTask(text, files).load(["tasks/job.yaml"]))[0]!,
    loadErrors: (text: Files[string], files?: Files) =>
      createRepositoryWithTask(text, files).loadErrors(["tasks/job.yaml"]),
  };
}
