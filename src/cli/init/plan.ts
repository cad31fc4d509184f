// Derives the checks from the repository's CI configuration and manifests, without executing any of its code.

import path from "node:path";
import { readGitHubJobs } from "./ci/github.ts";
import { type CiJob, createRunStep, listCheckoutInputs } from "./ci/job.ts";
import { readOtherJobs } from "./ci/other-systems.ts";
import { formatCommand } from "./command.ts";
import { type ExclusionReason, REASONS } from "./exclusion-reasons.ts";
import { openProjectFiles, type ProjectFiles } from "./project-files.ts";
import { type Project, ProjectIndex } from "./project-index.ts";
import { make } from "./toolchains/compiled.ts";
import { type Exclusion, type JobTranslation, type PlannedCheck, translateJob } from "./translate.ts";
import { computeTotalDistance, type ToolVersions } from "./versions.ts";

export interface Plan {
  files: ProjectFiles;
  checks: PlannedCheck[];
  exclusions: Exclusion[];
  /** The projects' usual test commands that are not among `checks`. They replace CI's if those cannot run. */
  fallbacks: PlannedCheck[];
  /** Whether a CI step that may run tests could not be translated. */
  mayLackTests: boolean;
  hostVersions: ToolVersions;
}

const JOB_EXCLUSIONS: [RegExp, ExclusionReason][] = [
  [/release|publish|deploy|\bpages\b|autofix|dependabot|automerge/i, REASONS.publishing],
  [/bench|codspeed|fuzz|\bmiri\b|mutants|mutation/i, REASONS.benchmark],
];

function findJobExclusion(job: CiJob): ExclusionReason | undefined {
  const { file, name, steps, exclusionReason } = job;
  const actions = steps.flatMap(({ action, exclusionReason }) => (action && !exclusionReason ? action : []));
  const usesAction = (pattern: RegExp) => actions.some(({ uses }) => pattern.test(uses));
  if (exclusionReason) return exclusionReason;
  if (usesAction(/codeql-action\/init|scorecard-action/)) return REASONS.securityAnalysis;
  const checkouts = listCheckoutInputs(job);
  // A job that compares two commits would compare the patch with itself, and never fail.
  const hasTwoRefs = new Set(checkouts.map(({ ref = "" }) => (/\bhead[._]/.test(ref) ? "" : ref))).size > 1;
  if (hasTwoRefs || checkouts.some(({ repository = "" }) => /^[\w.-]+\/[\w.-]+$/.test(repository)))
    return REASONS.otherCheckout;
  // In a file such as `test-and-release.yml`, only the job's name tells.
  const fileName = /\b(tests?|ci)\b/i.test(path.basename(file)) ? "" : path.basename(file);
  return JOB_EXCLUSIONS.find(([pattern]) =>
    pattern.test(`${fileName} ${/test|lint/i.test(name) && !/fuzz|bench/i.test(name) ? "" : name}`),
  )?.[1];
}

const isGitHubJob = ({ file }: CiJob) => file.startsWith(".github/");

/** Other CI systems check out implicitly, and a workflow in another repository has its own checkout. */
const mayReadCode = (job: CiJob) =>
  !isGitHubJob(job) ||
  job.steps.some(({ action }) => /checkout|download-artifact|\/workflows\//.test(action?.uses ?? ""));

export function createPlan(root: string, hostVersions: ToolVersions): Plan {
  const files = openProjectFiles(root);
  const index = new ProjectIndex(files);
  const exclusions: Exclusion[] = [];
  const translateJobs = (jobs: CiJob[]) =>
    jobs.flatMap((job) => {
      const jobReason = findJobExclusion(job);
      const translation = jobReason ? undefined : translateJob(job, index);
      if (translation && (translation.checks.length > 0 || mayReadCode(job))) return { job, ...translation };
      exclusions.push({ job, label: "", reason: jobReason ?? REASONS.noCheckout });
      return [];
    });
  const hasTests = ({ checks }: JobTranslation) => checks.some(({ isTest }) => isTest);
  const translations = translateJobs(readGitHubJobs(files, hostVersions));
  // Projects that moved to GitHub's CI often keep a .travis.yml that no longer runs.
  const markSuperseded = (job: CiJob) =>
    job.file === ".travis.yml" && translations.some(hasTests) ? { ...job, exclusionReason: REASONS.superseded } : job;
  translations.push(...translateJobs(readOtherJobs(files).map(markSuperseded)));
  // Of two equivalent steps the first is kept, so the tests on the nearest tool versions come first.
  const getDistance = ({ versions }: CiJob) => computeTotalDistance(versions, hostVersions);
  translations.sort(
    (a, b) =>
      +hasTests(b) - +hasTests(a) ||
      +isGitHubJob(b.job) - +isGitHubJob(a.job) ||
      getDistance(a.job) - getDistance(b.job),
  );

  const checks: PlannedCheck[] = [];
  for (const translation of translations) {
    exclusions.push(...translation.exclusions);
    for (const check of translation.checks) {
      if (checks.some((other) => isEquivalent(other, check))) exclusions.push(toExclusion(check, REASONS.duplicate));
      else checks.push(check);
    }
  }
  const plan = {
    files,
    checks,
    exclusions,
    fallbacks: index.listTested().flatMap((project) => planUsualChecks(project, index, translations)),
    mayLackTests: translations.some(({ mayHideTests }) => mayHideTests),
    hostVersions,
  };
  const isComplete = translations.some(hasTests) && !plan.mayLackTests;
  return isComplete
    ? plan
    : addFallbacks(
        plan,
        plan.fallbacks.filter((fallback) => !checks.some((check) => coversTests(check, fallback))),
      );
}

/** Jobs for different tool versions may pass their version to the same command. */
function isEquivalent(a: PlannedCheck, b: PlannedCheck): boolean {
  const hasSameVersions = JSON.stringify(a.job.versions) === JSON.stringify(b.job.versions);
  const [textA, textB] = [a, b].map(({ command }) => {
    const text = formatCommand({ ...command, activation: [] })
      .replace(/ (--verbose|-v+)(?= |$)/g, "")
      .replace(/\b(npm|pnpm|yarn) run /, "$1 ");
    return hasSameVersions ? text : text.replace(/(?<==)[\d.]+\b/g, "");
  });
  return textA === textB;
}

export const toExclusion = ({ job, command }: PlannedCheck, reason: ExclusionReason): Exclusion => ({
  job,
  label: formatCommand({ ...command, env: {}, activation: [] }),
  reason,
});

/** Plans `project`'s usual test command as a job with the tool versions, variables and services of CI's test jobs. */
function planUsualChecks(project: Project, index: ProjectIndex, translations: (JobTranslation & { job: CiJob })[]) {
  const testJobs = translations.filter(
    ({ checks, mayHideTests }) => mayHideTests || checks.some(({ isTest }) => isTest),
  );
  // A Travis job without a script runs its language's usual test command.
  const withServices = (testJobs.length > 0 ? testJobs : translations).find(({ services }) => services.length > 0);
  const env = Object.assign({}, ...(withServices?.job.steps.map((step) => step.env) ?? []));
  const job = {
    file: "",
    name: `the usual command for ${project.name}`,
    steps: project.checks.map((run) => createRunStep(run, { directory: project.files.directory, env })),
    services: withServices?.services ?? [],
    versions: Object.assign({}, ...testJobs.map(({ job }) => job.versions).reverse()),
  };
  const provisioning = withServices?.serviceSteps ?? [];
  return translateJob(job, index).checks.map((check) => ({ ...check, isTest: true, provisioning }));
}

/** Whether `check` probably runs the tests that `fallback` would run. */
export function coversTests(check: PlannedCheck, fallback: PlannedCheck): boolean {
  const { directory } = fallback.command;
  const isSameProject = (a: Project) =>
    fallback.projects.some((b) => a.language === b.language && (a.language !== make || fallback.projects.length === 1));
  if (!check.isTest) return false;
  if (directory === ".") return check.projects.length === 0 || check.projects.some(isSameProject);
  return (
    formatCommand(check.command).includes(directory) ||
    check.projects.some((project) => project.files.directory === "." && isSameProject(project))
  );
}

/** Moves `fallbacks` to the plan's checks, except those that it has already. */
export const addFallbacks = (plan: Plan, fallbacks: PlannedCheck[]): Plan => ({
  ...plan,
  checks: [
    ...plan.checks,
    ...fallbacks.filter((fallback) => !plan.checks.some((check) => isEquivalent(check, fallback))),
  ],
  fallbacks: plan.fallbacks.filter((fallback) => !fallbacks.includes(fallback)),
});
