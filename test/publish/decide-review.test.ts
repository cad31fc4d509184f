import { expect, test } from "@jest/globals";
import type { ThreadedFinding } from "../../src/github/previous-findings.ts";
import { decideComment } from "../../src/publish/plan-comment.ts";
import { decideReview, type ReviewFacts } from "../../src/publish/plan-review.ts";
import type { Finding } from "../../src/transcript/findings.ts";

const finding: Finding = {
  path: "a",
  line: 1,
  end_line: null,
  severity: "low",
  title: "T",
  body: "",
  suggestion: null,
};
const anchored = [{ finding, titleHash: "hash" }];

const createThreadedFinding = (fields: object = {}) => {
  const thread = {
    ...finding,
    id: 1,
    state: "outdated",
    isFromThisTask: true,
    thread: { isResolved: false },
    ...fields,
  };
  return { previousFindings: [thread as unknown as ThreadedFinding] };
};

test.each<[string, Partial<ReviewFacts>, string[]]>([
  ["a new finding", { anchored }, ["new_findings"]],
  ["a finding in the body of a previous review", { anchored, postedHashes: new Set(["hash"]) }, []],
  ["a finding that has a thread", { anchored, ...createThreadedFinding() }, []],
  ["an unreported finding whose line has changed", createThreadedFinding(), ["fixed_findings"]],
  ["an unreported finding whose line is unchanged", createThreadedFinding({ state: "open" }), []],
  ["another task's unreported finding", createThreadedFinding({ isFromThisTask: false }), []],
  ["a resolved thread", createThreadedFinding({ thread: { isResolved: true } }), []],
  [
    "a withdrawn finding",
    { ...createThreadedFinding({ state: "open" }), withdrawals: new Map([[1, "Wrong."]]) },
    ["fixed_findings"],
  ],
])("decides on %s", (_name, overrides, expected) => {
  const facts = { anchored: [], previousFindings: [], postedHashes: new Set<string>(), withdrawals: new Map() };
  expect(decideReview({ ...facts, ...overrides }).decisions.map(({ reason }) => reason)).toEqual(expected);
});

test.each([
  [{ isCommand: true }, "requested"],
  [{ hasContent: true }, "new_result"],
  [{ hasPreviousComment: true }, "outdated"],
  [{}, "nothing_to_report"],
])("decides on the comment for %j", (overrides, reason) => {
  const facts = { isCommand: false, hasContent: false, hasPreviousComment: false };
  expect(decideComment({ ...facts, ...overrides })).toMatchObject({ reason });
});
