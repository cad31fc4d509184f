import { spawnSync } from "node:child_process";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { indexNewLines, shiftLineRange } from "../../src/patch/line-numbers.ts";
import { useProjects, writeFiles } from "../support/project.ts";

const project = useProjects();
const edits = fc.array(fc.constantFrom("keep", "keep", "keep", "drop", "add"), { minLength: 1, maxLength: 30 });

test("maps line numbers through diffs that git generates", async () => {
  const { root } = project();
  await fc.assert(
    fc.property(edits, (steps) => {
      const buildLines = (omittedStep: string) =>
        steps.flatMap((step, index) => (step === omittedStep ? [] : `++ line ${index}`));
      const [before, after] = [buildLines("add"), buildLines("drop")];
      writeFiles(root, {
        before: before.map((line) => `${line}\n`).join(""),
        after: after.map((line) => `${line}\n`).join(""),
      });
      const runDiff = (context: number) =>
        `${spawnSync("git", ["diff", "--no-index", `-U${context}`, "before", "after"], { cwd: root }).stdout}`;

      for (const [number, { text }] of indexNewLines(/^@@.*/ms.exec(runDiff(3))?.[0] ?? ""))
        expect(text).toBe(after[number - 1]);
      const zeroContextDiff = runDiff(0);
      for (let line = 1; line < before.length; line++) {
        const newIndex = after.indexOf(before[line - 1]!);
        const isContiguous = newIndex >= 0 && after[newIndex + 1] === before[line];
        expect(shiftLineRange(zeroContextDiff, { line, end_line: null } as any)?.line).toBe(
          newIndex < 0 ? undefined : newIndex + 1,
        );
        expect(shiftLineRange(zeroContextDiff, { line, end_line: line + 1 } as any)?.end_line).toBe(
          isContiguous ? newIndex + 2 : undefined,
        );
      }
    }),
    { seed: 6, numRuns: 40 },
  );
});
