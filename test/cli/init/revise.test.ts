import { expect, test } from "@jest/globals";
import type { TrialRun } from "../../../src/checks/task-trial.ts";
import { REASONS } from "../../../src/cli/init/exclusion-reasons.ts";
import { findMissingPrograms } from "../../../src/cli/init/missing-programs.ts";
import type { Plan } from "../../../src/cli/init/plan.ts";
import {
  listOutcomes,
  reviseForChecks,
  reviseForMissingPrograms,
  reviseForSetupFailures,
} from "../../../src/cli/init/revise.ts";
import { buildSettings } from "../../../src/cli/init/settings.ts";
import { evaluateTrial } from "../../../src/cli/init/trial-report.ts";
import type { CheckResult } from "../../../src/transcript/events.ts";
import { createJobWorkflow, createWorkflow, node, toSteps, usePlans } from "./support.ts";

const { planSettings } = usePlans();

/** Returns a failure with `output`, or a pass without it. */
const createResult = (output?: string): CheckResult => ({
  command: "",
  status: output ? "failed" : "passed",
  exit_code: output ? 1 : 0,
  output: output ?? "",
  duration_ms: 1,
});

function describePlan(plan: Plan) {
  const { setup, checks } = buildSettings(plan, [], { HOME: "/nowhere" });
  return { run: setup?.run, checks, reasons: plan.exclusions.map(({ reason }) => reason.text) };
}

function revisePlan(plan: Plan, ...outputs: (string | undefined)[]) {
  const runs = outputs.map(
    (output): TrialRun => ({
      check: createResult(output),
      reports: [],
      changedFiles: [],
      addedFiles: [],
      needsUncommittedFiles: false,
    }),
  );
  const outcomes = listOutcomes(plan, runs, []);
  const revision = reviseForChecks(plan, outcomes);
  const trial = {
    plan: revision.plan,
    hosts: [],
    result: { setup: [], runs, allowedHosts: [], refusedHosts: [] },
    outcomes: outcomes.filter(({ check }) => revision.plan.checks.includes(check)),
    closedPorts: [],
  };
  const { exitCode, lines } = evaluateTrial(trial, []);
  return { ...revision, ...describePlan(revision.plan), exitCode, report: lines.join("\n") };
}

const planSteps = (...steps: string[]) => planSettings({ ...node, ...createJobWorkflow("npm ci", ...steps) }).plan;

test("a failing linter is excluded with its error, and failing tests stay", () => {
  expect(revisePlan(planSteps("npm run lint", "npm test"), "a.js\nerror: unused\n", "failure")).toMatchObject({
    checks: ["npm test"],
    reasons: ["It fails before any change (error: unused). Fix that, and run `runner init` again."],
    needsRerun: false,
  });
});

test("a check that needs the network is prefetched once, and then excluded", () => {
  const first = revisePlan(planSteps("npm test", "npx checker"), undefined, "EAI_AGAIN");
  expect(first).toMatchObject({
    run: ["npm ci", "npx checker || true"],
    checks: ["npm test", "npx checker"],
    needsRerun: true,
  });
  expect(revisePlan(first.plan, undefined, "EAI_AGAIN")).toMatchObject({
    run: ["npm ci"],
    checks: ["npm test"],
    reasons: [REASONS.network.text],
  });
});

test("the usual test command replaces one of CI's that fails without running tests", () => {
  expect(revisePlan(planSteps("npm run test:browser"), "no display")).toMatchObject({
    checks: ["npm test"],
    needsRerun: true,
  });
});

test("a check that needs Docker is excluded with that reason", () => {
  expect(
    revisePlan(planSteps("npm test", "make image"), undefined, "Cannot connect to the Docker daemon"),
  ).toMatchObject({
    checks: ["npm test"],
    reasons: [REASONS.docker.text],
  });
});

test("each failed setup command excludes only the checks that follow it", () => {
  const jobs = {
    unit: { steps: toSteps("npm ci", "npm test") },
    ui: { steps: toSteps("npm ci", "npx playwright install", "./ui") },
    gems: { steps: toSteps("bundle install", "./gems") },
  };
  const { plan } = planSettings({ ...node, ...createWorkflow(jobs) });
  const setup = [
    { ...createResult(), command: "npm ci" },
    { ...createResult("refused"), command: "npx playwright install", refused_hosts: ["cdn.example"] },
    { ...createResult("error: GET https://user:key@gems.example/a"), command: "bundle install" },
  ];
  expect(describePlan(reviseForSetupFailures(plan, setup)!)).toEqual({
    run: ["npm ci"],
    checks: ["npm test"],
    reasons: [
      "Its setup was refused a host. Run `runner init --allow-host cdn.example`.",
      "Its setup `bundle install` fails: error: GET <URL>",
    ],
  });
});

test("every check that needs a missing program is excluded without a trial", async () => {
  const keptSteps = [
    "sh test.sh",
    "absent-tool a || ./lint",
    "if false; then absent-tool b; fi",
    "PATH=tools absent-tool c",
  ];
  const { plan } = planSettings(createJobWorkflow("absent-tool d", "sh e | absent-tool f", ...keptSteps));
  const revised = reviseForMissingPrograms(plan, await findMissingPrograms(plan.checks, process.env));
  const reason = "`absent-tool` is not installed on this machine. Install it, and run `runner init` again.";
  expect(describePlan(revised)).toMatchObject({ checks: keptSteps, reasons: [reason, reason] });
});

test.each(["scripts/install", "pip install a"])("a program that `%s` may install is not missing", async (step) => {
  const { plan } = planSettings(createJobWorkflow(step, "absent-tool"));
  expect([...(await findMissingPrograms(plan.checks, process.env)).values()]).not.toContain("absent-tool");
});

test.each([
  ["error: unused variable", 1],
  ["error: no such command: `outdated`", 0],
])("if an excluded linter printed %j, the exit code is %d", (output, exitCode) => {
  expect(revisePlan(planSteps("npm run lint", "npm test"), output, undefined)).toMatchObject({ exitCode });
});

test.each([
  ["11", 4, "it names java 11 (this machine has 25.0.1)"],
  ["25", 1, "the task will try to fix it"],
])("a compile error in a project for Java %s gives exit code %d", (version, exitCode, text) => {
  const { plan } = planSettings({ "pom.xml": `<source>${version}</source>` });
  expect(revisePlan(plan, "[ERROR] Fatal error compiling")).toMatchObject({
    exitCode,
    report: expect.stringContaining(text),
  });
});

test("the usual test command is added if CI's tests were left out and no other check reports tests", () => {
  const plan = planSteps("npm run test:exports", "npm test -- --seed ${{ github.run_id }}");
  expect(describePlan(plan).checks).toEqual(["npm run test:exports"]);
  expect(revisePlan(plan, undefined)).toMatchObject({ checks: ["npm run test:exports", "npm test"], needsRerun: true });
});
