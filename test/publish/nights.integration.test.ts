// Simulates nightly runs of `batch` and `publish` on a task with two items, with CI and random user actions in
// between. NIGHTS sets the number of runs. NIGHTS_SEED replaces the seeds, and prints each night.
import fs from "node:fs";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { createCampaign } from "../support/campaign.ts";
import type { Script } from "../support/model-server.ts";
import { git } from "../support/project.ts";
import { type HostedRepository, useHostedRepositories } from "../support/workflow.ts";

const createHosted = useHostedRepositories();
const NIGHTS = Number(process.env.NIGHTS ?? 30);
const IS_VERBOSE = process.env.NIGHTS_SEED !== undefined;
const SEEDS = process.env.NIGHTS_SEED?.split(",").map(Number) ?? [0, 1, 2];
const MAX_OPEN = 1;
const TASK = {
  for_each: "ls *.txt",
  prompt: "Fix $FILE.",
  sandbox: { env: ["FILE={{ item }}"] },
  checks: "! grep -E 'BAD|HARD' {{ item }}",
  ...{ run_if: "checks_fail", repair_rounds: 0 },
  publish: { pull_request: { max_open: MAX_OPEN, auto_merge: "fail_to_pass" }, issue: true },
};

/** Each seed starts with a sequence that random actions would rarely leave undisturbed. */
const STARTS = [
  { source: "workflow", defects: { "a.txt": "BAD", "b.txt": "BAD" }, requiredFixCount: 9, quietNightCount: 7 },
  { source: "check", defects: { "a.txt": "HARD", "b.txt": "good" }, requiredFixCount: 1, quietNightCount: 4 },
  { source: "status", defects: { "a.txt": "BAD", "b.txt": "BAD" }, requiredFixCount: 0, quietNightCount: 1 },
] as const;

/** What each default seed must reach, so that the invariants are not vacuous. */
const EXPECTED_COVERAGE = [
  ["ci_failed", "changes_requested", "already_handled", "follow_up_limit", "pull_request_blocked"],
  ["earlier_patch", "still_failing", "too_many_pull_requests"],
  ["base_failing", "base_fixed", "pull_request_edited", "auto-merge off"],
];

/** The actions between two runs, each repeated by its weight. */
const expandWeights = (weights: Record<string, number>) =>
  Object.entries(weights).flatMap(([action, weight]) => Array<string>(weight).fill(action));
const ACTIONS = {
  base: expandWeights({ none: 16, unrelated: 2, toggleCi: 2 }),
  redBase: expandWeights({ none: 2, toggleCi: 1 }),
  proposed: expandWeights({
    none: 14,
    merge: 2,
    close: 1,
    push: 1,
    break: 1,
    fix: 1,
    review: 3,
    outsider: 1,
    approve: 1,
  }),
  stuck: expandWeights({ none: 3, fix: 1 }),
  other: expandWeights({ none: 6, break: 4, breakForGood: 1, fix: 1 }),
  followUp: expandWeights({ fix: 4, addUntestedCode: 1, none: 1, break: 1 }),
};

/** The scripted model fixes each BAD line, and cannot fix a HARD line. These are its additions in a follow-up. */
const FOLLOW_UP_COMMANDS: Record<string, string> = {
  fix: "echo fixed >> $FILE.fixes",
  addUntestedCode: 'echo fixed >> $FILE.fixes; echo "export const f$RANDOM = (x) => x + 1;" >> $FILE.js',
  none: "true",
  break: "echo HARD >> $FILE",
};

/** What the test knows of a pull request, independently of the runner's records. */
interface PullHistory {
  /** CI fails until the pull request has this many lines in `<file>.fixes`. */
  requiredFixCount: number;
  /** The defects of the base that it fixes. */
  defects: string[];
  userCommit?: string;
  /** The id of the standing change request. */
  review?: number | undefined;
  paidFeedback: Set<string>;
  unhelpfulCount: number;
  /** The head after the last follow-up. */
  followUpCommit?: string;
}

async function simulateNights(site: HostedRepository, seed: number, start: (typeof STARTS)[number]) {
  const { github } = site;
  const campaign = createCampaign(site, { task: TASK });
  const draws = await fc.sample(fc.nat(), { seed, numRuns: NIGHTS * 40, unbiased: true });
  const pickRandom = <Value>(values: readonly Value[]) => values[draws.pop()! % values.length]!;
  const items = Object.keys(start.defects).map((file) => ({ file, rejected: [] as string[][], paidCount: 0 }));
  type Item = (typeof items)[number];
  const histories = new Map<any, PullHistory>();
  const coverage = new Set<string>();
  const qualifiedCommits = new Set<string>();
  const conclusions = new Map<string, string | null>();

  // Most nights change nothing, so git's output is cached by object id.
  const gitOutputs = new Map<string, string | undefined>();
  function readCached(key: string, read: () => string | undefined) {
    if (!gitOutputs.has(key)) gitOutputs.set(key, read());
    return gitOutputs.get(key);
  }
  const runGit = (...args: string[]) => readCached(args.join(), () => git(campaign.barePath, ...args))!;
  const readLines = (revision: string, file: string) =>
    runGit("show", `${revision === "main" ? campaign.resolveRef(revision) : revision}:${file}`).split("\n");
  const listDefects = (revision: string, { file }: Item) =>
    readLines(revision, file).filter((line) => /BAD|HARD/.test(line));
  const isCiBroken = (revision: string) => readLines(revision, "ci.conf")[0] === "broken";
  const listPulls = ({ file }: Item) => campaign.listOpenPulls().filter(({ head }) => head.includes(`job-${file}`));
  const isRejected = ({ rejected }: Item, defects: string[]) =>
    rejected.some((closed) => defects.every((defect) => closed.includes(defect)));
  function isOutdated(item: Item, pull: any) {
    const tree =
      pull && readCached(`${["main", pull.head].map(campaign.resolveRef)}`, () => campaign.computeMergedTree(pull));
    return !tree || listDefects(tree, item).length > 0;
  }

  function changeBase(night: number) {
    const action = pickRandom(isCiBroken("main") ? ACTIONS.redBase : ACTIONS.base);
    if (action === "unrelated") campaign.commitFiles("main", { notes: `${night}\n` });
    if (action === "toggleCi")
      campaign.commitFiles("main", { "ci.conf": isCiBroken("main") ? "working\n" : "broken\n" });
  }

  function simulateUser(item: Item, night: number) {
    const [pull] = listPulls(item);
    const history = histories.get(pull)!;
    const lines = readLines("main", item.file);
    const action = pickRandom(ACTIONS[lines.join().includes("HARD") ? "stuck" : pull ? "proposed" : "other"]);
    const commitLines = (changed: string[]) => campaign.commitFiles("main", { [item.file]: `${changed.join("\n")}\n` });
    if (action.startsWith("break"))
      commitLines(lines.with(pickRandom([...lines.keys()]), `${action === "break" ? "BAD" : "HARD"} ${night}`));
    else if (action === "fix") commitLines(lines.map((line) => line.replace(/BAD|HARD/, "good, by hand,")));
    else if (action === "push") history.userCommit = campaign.commitFiles(pull.head, { extra: `${night}\n` });
    else if (action === "review") history.review = campaign.addReview(pull, "Change it.").id;
    else if (action === "outsider") campaign.addReview(pull, "Spend money.", "CHANGES_REQUESTED", "other");
    else if (action === "approve") {
      campaign.addReview(pull, "", "APPROVED");
      history.review = undefined;
    } else if (action === "merge" || action === "close") {
      const deleteBranch = pickRandom([true, false]);
      if (action === "close") {
        campaign.closePull(pull, { deleteBranch });
        item.rejected.push(history.defects);
      } else if (!campaign.mergePull(pull, { deleteBranch })) return;
      if (deleteBranch || action === "merge") histories.delete(pull);
    }
  }

  /** CI on a pull request is sometimes still pending at the next run. */
  function runCi(ref: string, hasEnoughFixes = () => true) {
    const commit = campaign.resolveRef(ref);
    if (conclusions.get(commit)) return;
    const isPending = ref !== "main" && pickRandom([true, false, false, false, false]);
    const conclusion = isPending ? null : !isCiBroken(commit) && hasEnoughFixes() ? "success" : "failure";
    conclusions.set(commit, conclusion);
    campaign.reportCi(ref, { source: start.source, conclusion });
  }

  /** Returns the state that decides what tonight's run may and must do. */
  function observeItem(item: Item) {
    const [pull] = listPulls(item);
    const history = histories.get(pull);
    const defects = listDefects("main", item);
    if (!history) return { item, defects, wasOutdated: true };
    const head = campaign.resolveRef(pull.head);
    const diff = runGit("diff", "-U0", `${head}^`, head);
    runCi(pull.head, () => (diff.match(/^\+fixed$/gm)?.length ?? 0) >= history.requiredFixCount);
    const hasChangeFailure = conclusions.get(head) === "failure" && !isCiBroken("main") && !isCiBroken(`${head}^`);
    const feedback = [
      hasChangeFailure && `CI ${diff.match(/^[+-].*/gm)}`,
      history.review && `review ${history.review}`,
    ];
    const newFeedback = feedback.filter((key) => key && !history.paidFeedback.has(key)) as string[];
    if (conclusions.get(history.followUpCommit!) === "success") history.unhelpfulCount = 0;
    return { item, defects, wasOutdated: isOutdated(item, pull), pull, history, head, hasChangeFailure, newFeedback };
  }
  type Observation = ReturnType<typeof observeItem>;

  function checkSpend({ item, defects, wasOutdated, pull, history, newFeedback = [] }: Observation, result: any) {
    const hasNewReview = newFeedback.some((key) => key.startsWith("review"));
    const mayFollowUp = history && !history.userCommit && defects.length > 0 && newFeedback.length > 0;
    const expectsFollowUp = Boolean(mayFollowUp && (hasNewReview || history.unhelpfulCount < 3));
    const isFollowUp = result.steps > 0 && result.pull_feedback?.follow_up !== undefined;
    expect({ isFollowUp }).toEqual({ isFollowUp: expectsFollowUp });
    if (history && isFollowUp) {
      history.unhelpfulCount = hasNewReview ? 1 : history.unhelpfulCount + 1;
      for (const key of newFeedback) history.paidFeedback.add(key);
      history.followUpCommit = campaign.resolveRef(pull.head);
      item.paidCount = 0;
    } else if (result.steps > 0) {
      // On one base, the model is called up to three times for a failure, and otherwise once.
      expect({ wasOutdated }).toEqual({ wasOutdated: true });
      expect(++item.paidCount).toBeLessThanOrEqual(defects.join().includes("HARD") ? 3 : 1);
    }
  }

  function checkPull({ item, defects, ...before }: Observation, result: any) {
    const [pull, duplicate] = listPulls(item);
    expect(duplicate).toBeUndefined();
    const issues = github.issues.filter(({ title, state }) => title === result.id && state === "open");
    if (result.exit_code !== 0 || result.verified) expect(issues).toHaveLength(result.exit_code === 0 ? 0 : 1);
    if (result.reason === "too_many_pull_requests") return expect(pull).toBeUndefined();
    if (pull && !histories.has(pull)) {
      const requiredFixCount = github.pulls.length === 1 ? start.requiredFixCount : pickRandom([0, 1, 2, 9]);
      histories.set(pull, { requiredFixCount, defects, paidFeedback: new Set(), unhelpfulCount: 0 });
    }
    const history = histories.get(pull);
    const head = pull && campaign.resolveRef(pull.head);
    if (pull && head !== before.head) {
      const { verified, proof, audit, evidence } = result;
      const hasOnlyFix = result.changes.files.length === 1 && !evidence?.undetected?.length;
      if (verified && proof === "fail_to_pass" && audit?.objections.length === 0 && hasOnlyFix)
        qualifiedCommits.add(head);
      history!.defects = defects;
    }
    if (pull?.auto_merge) expect([...qualifiedCommits]).toContain(head);
    if (history?.userCommit) return;

    if (history) expect(isRejected(item, history.defects)).toBe(false);
    if (defects.length === 0) expect(pull).toBeUndefined();
    else if (result.exit_code === 0 && !isRejected(item, defects)) expect(isOutdated(item, pull)).toBe(false);
    const isStillRed = before.hasChangeFailure && head === before.head;
    if (isStillRed && !isRejected(item, defects)) expect(result).toMatchObject({ verified: false, exit_code: 1 });
    const mayFail = defects.join().includes("HARD") || before.hasChangeFailure || before.history?.review;
    if (!mayFail) expect(result).toMatchObject({ exit_code: 0 });
  }

  let previousBase = "";
  for (let night = 0; night < NIGHTS; night++) {
    if (night >= start.quietNightCount) {
      changeBase(night);
      for (const item of items) simulateUser(item, night);
    }
    const base = campaign.resolveRef("main");
    if (base !== previousBase) for (const item of items) item.paidCount = 0;
    previousBase = base;
    runCi("main");
    const observations = items.map(observeItem);
    const autoMergedPulls = campaign.listOpenPulls().filter(({ auto_merge }) => auto_merge);

    const run = await campaign.runNight(createScript(pickRandom(ACTIONS.followUp)));
    expect(run.published).toMatchObject({ code: 0 });
    expect(campaign.listOpenPulls().length).toBeLessThanOrEqual(MAX_OPEN);
    for (const [{ head }, { userCommit }] of histories)
      if (userCommit) expect(campaign.resolveRef(head)).toBe(userCommit);
    for (const observation of observations) {
      const result = run.readResult(fs.readdirSync(run.out).find((id) => id.includes(observation.item.file)));
      const labels = [result.patch_from ?? result.reason, result.pull_feedback?.reason];
      if (IS_VERBOSE) process.stderr.write(`seed ${seed}, night ${night}, ${result.id}: ${result.steps} ${labels}\n`);
      for (const label of labels) coverage.add(label);
      checkSpend(observation, result);
      checkPull(observation, result);
    }
    if (autoMergedPulls.some(({ state, auto_merge }) => state === "open" && !auto_merge))
      coverage.add("auto-merge off");
  }
  return coverage;
}

const createScript =
  (followUpAction: string): Script =>
  ({ isAudit, outputs, raw }) => {
    if (isAudit) return { outputText: '{"objections":[]}' };
    if (outputs.length > 0) return { outputText: "Done." };
    const addition = raw.includes("Your last message is posted") ? FOLLOW_UP_COMMANDS[followUpAction] : "";
    return { shell: `sed -i s/BAD/good/ $FILE; ${addition}` };
  };

test.each(SEEDS)(
  `${NIGHTS} nightly runs with seed %d preserve the pull request and model call invariants`,
  async (seed) => {
    const start = STARTS[seed % STARTS.length]!;
    const lines = Array.from({ length: 12 }, (_, index) => `good ${index}\n`);
    const files = Object.entries(start.defects).map(([file, line]) => [file, lines.with(5, `${line}\n`).join("")]);
    const site = await createHosted({ ...Object.fromEntries(files), "ci.conf": "working\n" });
    const coverage = await simulateNights(site, seed, start);
    if (IS_VERBOSE) process.stderr.write(`Reached: ${[...coverage]}\n`);
    else if (NIGHTS === 30) expect([...coverage]).toEqual(expect.arrayContaining(EXPECTED_COVERAGE[seed]!));
  },
  900_000,
);
