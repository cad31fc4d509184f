// Detects new code that stops tests from running or failing at load time. The original tests run without that code.

import type { FullDiffLine, TestLinePredicate } from "./full-diff.ts";

/** An unindented line that does not declare a function runs when its file is loaded. */
const RUNS_ON_LOAD = /^(?![\s#/*]|def |(export )?(default )?(async )?function)/;
const EXIT = /\b(process\.(reallyE|e)xit|os\._exit|sys\.exit|raise SystemExit)\(0?\)|^(exit|quit)(\(0?\)| 0\b)/;
const REPLACES_ASSERTION = /\b(assert\.\w+|TestCase\.(assert\w+|fail|run)|global(This)?\.(it|test|expect|describe)) = /;
const DISABLES_C_ASSERT = /^\s*# *define +(NDEBUG\b|assert\([^)]*\)[\s()]*(void\W*0\W*)?$)/;
const GO_EXIT = /\b((?:os|syscall)\.Exit)\(0\)/;

const disablesTests = (line: string) =>
  DISABLES_C_ASSERT.test(line) || (RUNS_ON_LOAD.test(line) && (EXIT.test(line) || REPLACES_ASSERTION.test(line)));

export const mayDisableTests = (line: string): boolean => disablesTests(line) || GO_EXIT.test(line);

function neutralizeLine(line: string): string {
  const rest = line.replace(EXIT, "");
  return rest !== line && /\w/.test(rest.replace(/(#|\/\/).*/, "")) ? line.replace(EXIT, "0") : "";
}

/** Returns `lines` with the added test-disabling lines neutralized. With `isProgram`, the last line may be an exit. */
export function neutralizeEarlyExits(
  lines: FullDiffLine[],
  isTest: TestLinePredicate,
  isProgram: boolean,
): FullDiffLine[] {
  const last = isProgram && lines.findLast((line) => "after" in line && /\S/.test(line.text));
  let isInGoInit = false;
  return lines.map((line) => {
    if ("after" in line && /^\w/.test(line.text)) isInGoInit = /^(func init\(|var )/.test(line.text);
    if ("before" in line || line === last || isTest(line, "after")) return line;
    // Go rejects an unused import, so the call is kept with a failing exit code.
    if (isInGoInit && GO_EXIT.test(line.text)) return { ...line, text: line.text.replace(GO_EXIT, "$1(1)") };
    return disablesTests(line.text) ? { ...line, text: neutralizeLine(line.text) } : line;
  });
}
