import { afterEach, expect, jest, test } from "@jest/globals";
import { createApplyPatchTool } from "../../src/tools/apply-patch/tool.ts";
import { createShellTool } from "../../src/tools/shell.ts";
import { createToolContext } from "../support/tool-context.ts";

afterEach(() => void jest.useRealTimers());

test.each([
  [2_000, "Exit code: 1\nout"],
  [301_000, "Exit code: 1, after 301 seconds\nout"],
])("reports the duration only for a slow command: %i ms", async (ms, expected) => {
  jest.useFakeTimers();
  const { context } = createToolContext();
  context.sandbox.run = async () => {
    jest.advanceTimersByTime(ms);
    return { exitCode: 1, timedOut: false, output: "out" };
  };
  const policy: any = { approval: "never", commands: { deny: [] } };
  const shell = createShellTool({ policy, commandTimeMs: 600_000, applyPatch: createApplyPatchTool() });
  expect(await shell.call({ command: "npm test" }, context)).toBe(expected);
});
