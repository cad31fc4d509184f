// Searches for changes that no check detects, by reverting hunks and mutating added lines.

import { isPassingRun } from "../../checks/confirmed-runs.ts";
import { fromGitPath } from "../../lib/git-paths.ts";
import type { LanguageName } from "../../lib/languages.ts";
import type { UndetectedChange } from "../../transcript/events.ts";
import {
  createMutantVariant,
  createRevertVariant,
  type Hunk,
  iterateLineMutants,
  listCodeLines,
  type Mutant,
} from "./changed-sources.ts";
import { type Experimenter, isLintCheck } from "./experimenter.ts";
import type { MutantResult } from "./new-tests.ts";
import { hasSurvived, isDetection } from "./outcome.ts";

export interface SearchOptions {
  hunks: Hunk[];
  /** Whether other added lines use a name that `group` declares. */
  hasDependents(group: Hunk[]): boolean;
  /** The task's `mutations`. */
  maxRuns: number;
  /** The mutants that the proof has already run. They count toward `maxRuns`. */
  mutantResults: MutantResult[];
  /** What the checks are known to do with all of `hunks` reverted. */
  withoutHunks: "pass" | "fail" | undefined;
  /** Whether to mutate also the hunks that a check needs, to find the lines that it does not detect. */
  mutatesNeededHunks: boolean;
  hasNewTests: boolean;
}

export const describeRevert = ({ source, line, endLine }: Hunk): UndetectedChange => ({
  path: source.file.part.file.path,
  line,
  end_line: endLine,
  experiment: "revert",
});

const describeMutant = ({ hunk, lineIndex, text }: Mutant): UndetectedChange => ({
  path: hunk.source.file.part.file.path,
  line: lineIndex + 1,
  end_line: lineIndex + 1,
  experiment: "mutate",
  mutant: fromGitPath(text).trim(),
});

const COMPILED_LANGUAGES: LanguageName[] = ["go", "rust", "java", "c"];

const isDeletion = (hunk: Hunk) => listCodeLines(hunk, "after").length === 0;

export async function findUndetectedChanges(experimenter: Experimenter, options: SearchOptions) {
  const search = new UndetectedSearch(experimenter, options);
  await search.revertHunks();
  if (experimenter.behaviourChecks.length > 0) await search.mutateLines();
  return search.summarize();
}

class UndetectedSearch {
  readonly #experimenter: Experimenter;
  readonly #options: SearchOptions;
  /** The hunks for which an experiment was conclusive, and those among them that no check needs. */
  readonly #triedHunks = new Set<Hunk>();
  readonly #unneededHunks = new Set<Hunk>();
  readonly #triedMutants: Mutant[] = [];
  readonly #survivors: Mutant[] = [];
  #remainingRuns: number;

  constructor(experimenter: Experimenter, options: SearchOptions) {
    this.#experimenter = experimenter;
    this.#options = options;
    this.#remainingRuns = options.maxRuns - options.mutantResults.length;
    for (const result of options.mutantResults) this.#recordMutant(result);
    if (options.withoutHunks === "fail" && options.hunks.length === 1) this.#markTried(options.hunks);
  }

  /** Reverts each hunk. If there are more hunks than runs, a file's hunks are reverted together first. */
  async revertHunks(): Promise<void> {
    const { withoutHunks } = this.#options;
    // No check needs any hunk then, so mutants say more, except where a hunk adds no line to mutate.
    if (withoutHunks === "pass") return this.#markUnneeded(this.#listUntriedHunks().filter(isDeletion));
    const hunks = this.#listUntriedHunks().filter(({ source }) => source.file.part.file.kind !== "add");
    const singleHunks = hunks.map((hunk) => [hunk]).filter((group) => this.#isWorthReverting(group));
    if (singleHunks.length <= this.#remainingRuns) return this.#revertGroups(singleHunks);
    const fileGroups = [...Map.groupBy(hunks, ({ source }) => source).values()].filter((group) =>
      this.#isWorthReverting(group),
    );
    await this.#revertGroups(fileGroups);
    const revertedHunks = new Set(fileGroups.filter((group) => group.length === 1).flat());
    await this.#revertGroups(
      singleHunks.filter((group) => group.every((hunk) => !revertedHunks.has(hunk) && !this.#triedHunks.has(hunk))),
    );
  }

  /**
   * Without a declaration that other lines use, the code fails whatever the tests assert, so its hunk is mutated instead.
   * An interpreter may never reach the use, so there a hunk that has no mutant is still reverted.
   */
  #isWorthReverting(group: Hunk[]): boolean {
    const needsRevert = (hunk: Hunk) =>
      !COMPILED_LANGUAGES.includes(hunk.source.language.name) && iterateLineMutants(hunk).next().done;
    return !this.#options.hasDependents(group) || group.every(needsRevert);
  }

  async #revertGroups(groups: Hunk[][]): Promise<void> {
    // A linter that failed on the starting tree may be the reason for a hunk.
    const checks = this.#experimenter.checks.filter((check) => !isLintCheck(check) || !isPassingRun(check.start));
    if (checks.length === 0) return;
    await this.#experimenter.mapConcurrently(this.#takeRuns(groups), async (group) => {
      const runs = await this.#experimenter.run({
        kind: "reverted_hunks",
        variant: createRevertVariant(group),
        checks,
      });
      if (!runs) return;
      if (hasSurvived(runs)) return this.#markUnneeded(group);
      const isDetected = runs.some(({ check, outcome }) =>
        isLintCheck(check) ? outcome !== "passed" : isDetection(outcome),
      );
      if (isDetected && group.length === 1) this.#markTried(group);
    });
  }

  /** Runs one mutant for each untried hunk, and then for further lines until half of the runs are spent. */
  async mutateLines(): Promise<void> {
    const { hunks, maxRuns, mutatesNeededHunks, hasNewTests } = this.#options;
    await this.#runMutants(this.#selectMutants(this.#listUntriedHunks(), 1));
    const candidates = mutatesNeededHunks
      ? hunks.filter((hunk) => !this.#unneededHunks.has(hunk))
      : this.#listUntriedHunks();
    const selectMore = (count: number) => this.#selectMutants(candidates, maxRuns).slice(0, Math.max(0, count));
    await this.#runMutants(selectMore(this.#remainingRuns - Math.floor(maxRuns / 2)));
    // Tests that miss one mutant probably miss more, and their author can use the list.
    if (hasNewTests && this.#survivors.length > 0) await this.#runMutants(selectMore(maxRuns));
  }

  /** Selects a mutant for up to `lineCount` untried lines of each hunk, alternating between the hunks. */
  #selectMutants(hunks: Hunk[], lineCount: number): Mutant[] {
    const isTried = ({ hunk, lineIndex }: Mutant) =>
      this.#triedMutants.some((tried) => tried.hunk === hunk && tried.lineIndex === lineIndex);
    const selectInHunk = (hunk: Hunk) =>
      iterateLineMutants(hunk)
        .flatMap((mutants) => mutants.slice(0, 1))
        .filter((mutant) => !isTried(mutant))
        .take(lineCount)
        .map((mutant, rank) => ({ mutant, rank }));
    return hunks
      .flatMap((hunk) => selectInHunk(hunk).toArray())
      .sort((a, b) => a.rank - b.rank)
      .map(({ mutant }) => mutant);
  }

  async #runMutants(mutants: Mutant[]): Promise<void> {
    await this.#experimenter.mapConcurrently(this.#takeRuns(mutants), async (mutant) => {
      const runs = await this.#experimenter.run({ kind: "mutant", variant: createMutantVariant(mutant) });
      if (runs) this.#recordMutant({ mutant, runs });
    });
  }

  #recordMutant({ mutant, runs }: MutantResult): void {
    const survives = hasSurvived(runs);
    this.#triedMutants.push(mutant);
    if (survives) this.#survivors.push(mutant);
    if (survives || runs.some(({ outcome }) => isDetection(outcome))) this.#markTried([mutant.hunk]);
  }

  /** Returns the first of `experiments` that the remaining runs allow, and spends those runs. */
  #takeRuns<Item>(experiments: Item[]): Item[] {
    const affordable = experiments.slice(0, Math.max(0, this.#remainingRuns));
    this.#remainingRuns -= affordable.length;
    return affordable;
  }

  #listUntriedHunks(): Hunk[] {
    return this.#options.hunks.filter((hunk) => !this.#triedHunks.has(hunk));
  }

  #markTried(hunks: Hunk[]): void {
    for (const hunk of hunks) this.#triedHunks.add(hunk);
  }

  #markUnneeded(hunks: Hunk[]): void {
    this.#markTried(hunks);
    for (const hunk of hunks) this.#unneededHunks.add(hunk);
  }

  summarize(): { undetected: UndetectedChange[]; untried: Hunk[] } {
    const undetected = [...[...this.#unneededHunks].map(describeRevert), ...this.#survivors.map(describeMutant)];
    undetected.sort((a, b) => a.path.localeCompare(b.path, "en") || a.line - b.line);
    return { undetected, untried: this.#listUntriedHunks() };
  }
}
