import type { HostedRepository } from "./workflow.ts";

const formatTimestamp = (second: number, fraction = "") => `2018-01-01T00:00:0${second}${fraction}Z`;

/** Formats a GitHub job log with `lines` in the failed step. Adjacent steps log within the same second as that step. */
export const formatJobLog = (lines: string[]) =>
  [
    `\ufeff${formatTimestamp(1, ".1000000")} ##[group]Run OTHER-STEP`,
    `${formatTimestamp(2, ".1000000")} error in the OTHER-STEP`,
    ...["##[group]Run npm test", "##[endgroup]", ...lines].map((line) => `${formatTimestamp(2, ".2000000")} ${line}`),
    `${formatTimestamp(3, ".1000000")} ##[error]Process completed with exit code 1.`,
    `${formatTimestamp(3, ".2000000")} Cleaning up the OTHER-STEP`,
    `${formatTimestamp(4, ".1000000")} ##[error]A later OTHER-STEP`,
  ].join("\r\n");

export const FAILED_STEP = {
  name: "Test",
  conclusion: "failure",
  started_at: formatTimestamp(2),
  completed_at: formatTimestamp(3),
};

/** Adds failed workflow run 9 on `branch`, and returns its `workflow_run` event. */
export function addFailedRun(hosted: HostedRepository, branch: string, lines: string[], pulls: number[] = []) {
  const head_sha = hosted.resolveRef(branch);
  const job = {
    workflow_name: "ci",
    name: "test",
    conclusion: "failure",
    steps: [FAILED_STEP],
    log: formatJobLog(lines),
  };
  const jobs = [
    { id: 90, name: "lint", conclusion: "success" },
    { id: 91, ...job },
  ];
  hosted.github.runs.push({ id: 9, workflow_id: 1, event: "push", head_sha, conclusion: "failure", jobs });
  const workflow_run = {
    ...{ id: 9, run_attempt: 1, conclusion: "failure", head_branch: branch, head_sha, head_repository: { id: 1 } },
    pull_requests: pulls.map((number) => ({ number, base: { repo: { id: 1 } } })),
  };
  return hosted.createEvent("workflow_run", "completed", { workflow_run });
}
