// Decides which experiments a passing patch needs, and adds their results to its proof.

import { isPassingRun } from "../../checks/confirmed-runs.ts";
import { fromGitPath } from "../../lib/git-paths.ts";
import { truncateWithEllipsis } from "../../lib/truncate.ts";
import type { Evidence, UndetectedChange } from "../../transcript/events.ts";
import type { ProvingCheck } from "../proof/compare-runs.ts";
import type { ProofEvaluation } from "../proof/evaluate-proof.ts";
import { reportsFile } from "../proof/linters.ts";
import { type ChangedSource, type Hunk, isSearchable } from "./changed-sources.ts";
import type { Experimenter } from "./experimenter.ts";
import { createDependencyPredicate } from "./hunk-dependencies.ts";
import { reportsNoTests, runNegativeControl, selectProductionSources } from "./negative-control.ts";
import { type MutantResult, NewTests } from "./new-tests.ts";
import { iterateRemovedAssertions } from "./removed-assertions.ts";
import { describeRevert, findUndetectedChanges } from "./undetected.ts";
import { listUnprovedFiles } from "./unproved-files.ts";

interface ExperimentOptions {
  sources: ChangedSource[];
  /** The task's `mutations`. */
  maxRuns: number;
  /** If false, the hunks are reported as untried. The proof is the same. */
  searchesUndetected: boolean;
  mask(text: string): string;
}

const MAX_LISTED_CHANGES = 50;
const MAX_LINE_LENGTH = 200;

function describeUntried(hunks: Hunk[]): Partial<Evidence> {
  const files = new Set(hunks.map(({ source }) => source.file.part.file.path));
  return hunks.length > 0
    ? { untried_hunks: hunks.length, untried_files: [...files].slice(0, MAX_LISTED_CHANGES) }
    : {};
}

export class PatchExperiments {
  readonly newTests: NewTests;
  readonly #experimenter: Experimenter;
  readonly #options: ExperimentOptions;
  readonly #hunks: Hunk[];
  #mutantResults: MutantResult[] = [];

  constructor(experimenter: Experimenter, options: ExperimentOptions) {
    this.#experimenter = experimenter;
    this.#options = options;
    this.#hunks = options.sources.flatMap(({ hunks }) => hunks).filter(isSearchable);
    this.newTests = new NewTests(experimenter, options.sources);
  }

  /** On a free core, runs the new tests without the code while the original tests run with it. */
  async runEarlyTrial(): Promise<void> {
    const isNeeded = this.#experimenter.listFixedChecks().length === 0;
    if (isNeeded && this.#experimenter.getConcurrency() > 1) await this.newTests.runWithoutCode();
  }

  async proveNewTests(): Promise<ProvingCheck[]> {
    const { provingChecks, mutantResults } = await this.newTests.prove();
    this.#mutantResults = mutantResults;
    return provingChecks;
  }

  /** `mayDependOnTests` is whether the checks were not shown to pass without the patch's changes to tests. */
  async extendEvaluation(evaluation: ProofEvaluation, mayDependOnTests: boolean): Promise<ProofEvaluation> {
    if (evaluation.proof === "changed_tests") return evaluation;
    const { sources, maxRuns, searchesUndetected } = this.#options;
    const isProved = evaluation.proof === "fail_to_pass";
    const needsCode = isProved && !mayDependOnTests;
    const evidence = { ...evaluation.evidence, ...this.#describeTests(), ...this.#describeUnproved(needsCode) };
    const needsSource = needsCode && this.#changesOnlySource();
    const hasDetectedMutant = this.#mutantResults.some(({ runs }) =>
      runs.some(({ outcome }) => outcome === "assertion"),
    );
    const isExercised = needsSource || hasDetectedMutant || (isProved && this.#hasOtherEvidence());

    const controlFailure = isExercised ? undefined : await runNegativeControl(this.#experimenter, sources);
    if (controlFailure) {
      const checks = controlFailure.checks.map(({ patched }) => patched.check.command);
      const files = controlFailure.sources.slice(0, MAX_LISTED_CHANGES).map(({ file }) => file.part.file.path);
      const undetected =
        checks.length > 0 ? controlFailure.sources.flatMap(({ hunks }) => hunks).map(describeRevert) : [];
      const controlEvidence = { checks, tests: [], files, ...this.#formatUndetected(undetected) };
      return { ...evaluation, proof: "not_exercised", evidence: { ...evidence, ...controlEvidence } };
    }

    const fixesCheck = this.#experimenter.listFixedChecks().length > 0;
    if (maxRuns === 0 || (fixesCheck && needsSource && this.#hunks.length === 1)) return { ...evaluation, evidence };
    const { mayMutate } = this.#experimenter;
    if (!mayMutate || !searchesUndetected) {
      const skipped = !mayMutate && this.#hunks.length > 0 && { mutants_skipped: true as const };
      return { ...evaluation, evidence: { ...evidence, ...describeUntried(this.#hunks), ...skipped } };
    }
    const { undetected, untried } = await findUndetectedChanges(this.#experimenter, {
      hunks: this.#hunks,
      hasDependents: createDependencyPredicate(sources, this.newTests.lines),
      maxRuns,
      mutantResults: this.#mutantResults,
      withoutHunks: needsSource ? "fail" : (await this.#passesWithoutCode()) ? "pass" : undefined,
      mutatesNeededHunks: !fixesCheck || this.newTests.exist,
      hasNewTests: this.newTests.exist,
    });
    return {
      ...evaluation,
      evidence: { ...evidence, ...describeUntried(untried), ...this.#formatUndetected(undetected) },
    };
  }

  /** Whether nothing but source can explain why the checks pass with the patch's code, and fail without it. */
  #changesOnlySource(): boolean {
    const sourceFiles = new Set(this.#options.sources.map(({ file }) => file));
    const fixedChecks = this.#experimenter.listFixedChecks();
    return this.#experimenter.files.every(
      (file) =>
        !file.codePatch ||
        sourceFiles.has(file) ||
        (file.kind === "document" && !fixedChecks.some(({ start }) => reportsFile(start, file))),
    );
  }

  /** For a proved patch: whether a linter has already failed on its source, or it has no production source. */
  #hasOtherEvidence(): boolean {
    const sources = selectProductionSources(this.#options.sources);
    const fixesLint = this.#experimenter
      .listFixedChecks()
      .some(
        ({ command, start }) =>
          command.lints && start.reports.length === 0 && sources.some(({ file }) => reportsFile(start, file)),
      );
    return sources.length === 0 || fixesLint;
  }

  async #passesWithoutCode(): Promise<boolean> {
    if (!this.#experimenter.checks.every(({ start }) => isPassingRun(start))) return false;
    return !this.newTests.exist || !!(await this.newTests.runWithoutCode())?.every(({ run }) => isPassingRun(run));
  }

  #describeTests(): Partial<Evidence> {
    const { checks, files } = this.#experimenter;
    const reportedRuns = checks.map(({ patched }) => patched).filter(({ reports }) => reports.length > 0);
    const removedAssertions = iterateRemovedAssertions(files)
      .take(MAX_LISTED_CHANGES)
      .map((assertion) => ({ ...assertion, text: this.#formatLine(fromGitPath(assertion.text)) }))
      .toArray();
    return {
      ...(reportedRuns.length > 0 && reportedRuns.every(reportsNoTests) && { no_tests_ran: true }),
      ...(removedAssertions.length > 0 && { removed_assertions: removedAssertions }),
    };
  }

  #describeUnproved(needsCode: boolean): Partial<Evidence> {
    const files = listUnprovedFiles(this.#experimenter.files, this.#options.sources, needsCode);
    const paths = files.slice(0, MAX_LISTED_CHANGES).map(({ part }) => part.file.path);
    return paths.length > 0 ? { unproved_files: paths } : {};
  }

  #formatUndetected(changes: UndetectedChange[]): Partial<Evidence> {
    const undetected = changes
      .slice(0, MAX_LISTED_CHANGES)
      .map((change) => (change.mutant === undefined ? change : { ...change, mutant: this.#formatLine(change.mutant) }));
    return undetected.length > 0 ? { undetected } : {};
  }

  #formatLine(text: string): string {
    return truncateWithEllipsis(this.#options.mask(text), MAX_LINE_LENGTH);
  }
}
