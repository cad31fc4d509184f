// The negative control: breaks the files that a patch changes, to see whether the checks could have failed on it.

import path from "node:path";
import { isConfirmed, isPassingRun } from "../../checks/confirmed-runs.ts";
import type { CheckRun } from "../../checks/run-command.ts";
import { countFailures, type PassingCheck } from "../proof/compare-runs.ts";
import { addsTests, gainsTests, hasTestRemovals } from "../proof/test-edits.ts";
import { type ChangedSource, createFilePatch, type PatchVariant } from "./changed-sources.ts";
import { type Experimenter, type ExperimentRun, isLintCheck } from "./experimenter.ts";
import { addCallFailures, changesOnlyFunctions, findFunctionChanges } from "./functions.ts";

export interface ControlFailure {
  sources: ChangedSource[];
  /** The checks that pass although `sources` are broken. Empty if there was no time to run them. */
  checks: PassingCheck[];
}

/** No language parses this, including those that are embedded in HTML. */
const UNPARSABLE_TEXT = ')]} <?php )]} <script> "\n';

/** node:test counts a file of plain assertions as a test, but its report does not. */
const NODE_TEST_COUNT = /^[#ℹ] tests [1-9]/m;

export const reportsNoTests = ({ check, reports }: CheckRun): boolean =>
  reports.length > 0 && reports.every(({ ran }) => ran === 0) && !NODE_TEST_COUNT.test(check.output);

/** Returns the changed production files. A deleted one is restored in a broken form, if there is no other. */
export function selectProductionSources(sources: ChangedSource[]): ChangedSource[] {
  const changed = sources.filter(({ file, hunks }) => hunks.length > 0 || (file.codePatch && file.part.file.old_path));
  const remaining = changed.filter(({ file }) => file.part.file.kind !== "delete");
  return remaining.length > 0 ? remaining : changed;
}

/** Only a type checker reads such a file. */
const declaresOnlyTypes = ({ file, after }: ChangedSource) =>
  /\.(d\.[cm]?ts|pyi)$/.test(file.part.file.path) ||
  (/\.[cm]?ts$/.test(file.part.file.path) &&
    after.masked.some((line) => /\b(type|interface) \w/.test(line)) &&
    !after.masked.some((line) => /\b(function|class|const|let|var) /.test(line)));

/** Makes the file fail when it is loaded. The result is valid code, so that a linter or a build does not reject it. */
function addLoadFailure({ file, language, before, after }: ChangedSource): string | undefined {
  const text = (file.part.file.kind === "delete" ? before : after).lines.join("");
  if (language.name === "go") return `${text}\nfunc init() { panic(1) }\n`;
  if (language.name !== "javascript" && language.name !== "python") return undefined;
  const statement =
    language.name === "python" ? "\nraise RuntimeError\n" : `throw new Error()${/;\r?$/m.test(text) ? ";" : ""}\n`;
  const mayExitEarly = /\bexit\(|__main__/.test(text);
  return mayExitEarly ? text.replace(/^(#!.*\n)?/, `$1${statement}`) : `${text}\n${statement}`;
}

/** Checks that the production files among `sources`, or else the new tests, can fail a check. */
export async function runNegativeControl(
  experimenter: Experimenter,
  sources: ChangedSource[],
): Promise<ControlFailure | undefined> {
  const productionSources = selectProductionSources(sources);
  if (productionSources.length > 0) return breakSources(experimenter, productionSources);
  const testSources = sources.filter(({ file }) => addsTests(file));
  if (testSources.length === 0) return undefined;
  const declaresTests = testSources.some(({ file }) => gainsTests(file)) && !hasTestRemovals(experimenter.files);
  const checks = experimenter.behaviourChecks;
  if (declaresTests && checks.length > 0 && checks.every(runsSameTests)) return { sources: testSources, checks };
  return breakSources(experimenter, testSources);
}

/** Go's report counts packages, so it does not show a new test. */
function runsSameTests({ start, patched }: PassingCheck): boolean {
  const isUnchanged = ({ runner, ran }: CheckRun["reports"][number]) =>
    runner !== "go" && !!ran && start.reports.some((report) => report.runner === runner && report.ran === ran);
  return patched.reports.length > 0 && patched.reports.every(isUnchanged);
}

async function breakSources(
  experimenter: Experimenter,
  candidates: ChangedSource[],
): Promise<ControlFailure | undefined> {
  const executable = candidates.filter((source) => !declaresOnlyTypes(source));
  const sources = executable.length > 0 ? executable : candidates;
  // A linter answers only if nothing else can.
  const usesLinters = executable.length === 0 || experimenter.behaviourChecks.length === 0;
  const checks = usesLinters ? experimenter.checks : experimenter.behaviourChecks;
  // A test runner that finds no test may still compile the files.
  if (checks.every(({ patched }) => reportsNoTests(patched))) return { sources, checks };

  const runsTests = !usesLinters && checks.some(mayRunTests);
  const namesSource = ({ run }: ExperimentRun) =>
    sources.some(({ file }) => run.check.output.includes(path.posix.basename(file.part.file.path)));

  /** Resolves to undefined if there is no time. */
  async function listFailures(variant: PatchVariant, confirmsFailures = false): Promise<ExperimentRun[] | undefined> {
    const runs = await experimenter.run({ kind: "broken_source", variant, checks, isRequired: true, confirmsFailures });
    const failures = runs
      ?.filter(({ check, run }) => !isPassingRun(run) && !reportsNoTests(check.patched))
      .filter((failure) => !experimenter.dependsOnServiceState(failure.check) || namesSource(failure));
    if (confirmsFailures) return failures?.filter(({ run }) => isConfirmed(run));
    // A failure that does not name a broken file may be flaky, so it must recur.
    return failures?.length && !failures.some(namesSource) ? listFailures(variant, true) : failures;
  }

  const breakFile = (source: ChangedSource) =>
    createFilePatch(source, (runsTests && addLoadFailure(source)) || UNPARSABLE_TEXT);
  const breakFiles = () => listFailures(new Map(sources.map((source) => [source.file, breakFile(source)])));
  // Loading or compiling a file does not run its functions.
  const callVariant = runsTests ? createCallFailureVariant(sources) : undefined;
  let failures = await (callVariant ? listFailures(callVariant) : breakFiles());
  if (callVariant && failures?.length && failures.every(isRejectedStatically)) failures = await breakFiles();
  return failures?.length ? undefined : { sources, checks: failures ? checks : [] };
}

/** Makes each changed function fail when it is called. Undefined if `sources` also have other changes. */
function createCallFailureVariant(sources: ChangedSource[]): PatchVariant | undefined {
  const changes = sources.map(findFunctionChanges);
  if (!changesOnlyFunctions(changes)) return undefined;
  return new Map(
    changes
      .filter(({ functions }) => functions.length > 0)
      .map((change) => [change.source.file, createFilePatch(change.source, addCallFailures(change))]),
  );
}

/** Whether a compiler or a linter may have rejected the variant, so that no test ran it. */
const isRejectedStatically = ({ check, run, outcome }: ExperimentRun) =>
  countFailures(run) === 0 && (outcome === "invalid" || check.command.lints);

const mayRunTests = (check: PassingCheck) =>
  !isLintCheck(check) && (check.patched.reports.length > 0 || /\btests?\b/.test(check.command.text));
