// Runs after the tasks: sets outputs, writes the job summary, uploads the artifact and publishes.

import fs from "node:fs";
import path from "node:path";
import { setOutput } from "@actions/core";
import { findRepository, type GitHubTarget } from "../github/target.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { truncateMiddleForDisplay } from "../lib/truncate.ts";
import { hasError, type PublishNote, renderNote } from "../publish/notes.ts";
import { createPublishPlan } from "../publish/plan.ts";
import { executePlan } from "../publish/publish.ts";
import { recordPublishedItems } from "../publish/record-items.ts";
import type { TaskOutput } from "../publish/task-output.ts";
import type { RunLinks } from "../report/markdown/fragments.ts";
import { computeTotals } from "../report/totals.ts";
import type { Task } from "../task/task.ts";
import { REPORT_FILES } from "../transcript/files.ts";
import { isReported, isStrongerVerdict } from "../transcript/result.ts";
import { saveFailureRecords } from "./failures.ts";
import { type ActionInvocation, getInvocationUrl, isTaskOnCheckout } from "./invocation.ts";
import { resolveActionItems } from "./items.ts";
import { addToSummary, setExitStatus, writeLog } from "./log.ts";
import { saveMemory } from "./memory.ts";
import { setResultOutputs, setVerdictOutputs, writeAnnotations, writeResultsSummary } from "./outputs.ts";
import type { InvocationKeys, RunOutput, RunPlan } from "./run-plan.ts";
import { createBranchStateStore } from "./state.ts";
import { findTaskOutputs } from "./task-outputs.ts";

const ERROR_EXIT_CODE = 4;

/** For `mode: publish`: locates the `run` job's output, in `out` if set, otherwise in the workflow run's artifacts. */
export async function collectOutput({ inputs, cwd, temp }: ActionInvocation, keys: InvocationKeys): Promise<RunOutput> {
  if (inputs.out) {
    const out = path.resolve(cwd, inputs.out);
    // actions/download-artifact extracts each artifact into a separate subdirectory.
    const subdirectories = fs.existsSync(out) ? fs.readdirSync(out).map((name) => path.join(out, name)) : undefined;
    return { out, directories: subdirectories ? [out, ...subdirectories] : [], exitCode: 0 };
  }
  const artifacts = await (await import("./artifact.ts")).downloadOutputs(keys.artifactPrefix, path.join(temp, "out"));
  const soleArtifact = artifacts.length === 1 ? artifacts[0] : undefined;
  const directories = artifacts.map(({ directory }) => directory);
  return {
    out: soleArtifact?.directory ?? path.join(temp, "out"),
    directories,
    exitCode: 0,
    artifactId: soleArtifact?.id,
  };
}

/** Sets outputs, uploads and publishes, in that order, because a cancelled step has only seconds left. */
export async function finishInvocation(
  invocation: ActionInvocation,
  runPlan: RunPlan,
  output: RunOutput,
): Promise<void> {
  const { inputs } = invocation;
  const notes: PublishNote[] = [];
  const allOutputs = await findTaskOutputs(invocation, runPlan.tasks, output.directories, notes);
  const reportedOutputs = allOutputs.filter(({ result }) => isReported(result));
  const results = reportedOutputs.map((taskOutput) => taskOutput.result);
  const updateStatus = () => {
    const exitCode = Math.max(output.exitCode, computeTotals(results).exit_code, hasError(notes) ? ERROR_EXIT_CODE : 0);
    setExitStatus(exitCode, exitCode === 0 && results.every((result) => result.status === "skipped"));
  };
  const sarifPath = path.join(output.out, REPORT_FILES.sarif);
  setResultOutputs(reportedOutputs, output.out, fs.existsSync(sarifPath) ? sarifPath : undefined);
  updateStatus();
  await writeResultsSummary(reportedOutputs);
  for (const { id, exit_code, detail } of results)
    if (exit_code) writeLog("error", `${id}: ${truncateMiddleForDisplay(detail, 2000)}`);

  const shouldUpload = inputs.upload && inputs.mode !== "publish";
  const artifactId = shouldUpload
    ? await uploadArtifact(invocation, runPlan, allOutputs, output.out, notes)
    : output.artifactId;
  const runUrl = getInvocationUrl(invocation);
  const links = { run: runUrl, artifact: artifactId ? `${runUrl}/artifacts/${artifactId}` : undefined };
  if (links.artifact) notes.push({ level: "notice", text: `Transcripts, patches and the report: ${links.artifact}` });
  const unpublishedIds =
    inputs.mode === "run" ? [] : await publishResults(invocation, runPlan, allOutputs, links, notes);
  if (unpublishedIds.length > 0) await writeResultsSummary(reportedOutputs, unpublishedIds);
  if (inputs.mode !== "run") {
    notes.push(...(await saveMemory(invocation, runPlan, allOutputs)));
    await saveFailureRecords(invocation, runPlan, reportedOutputs);
  }

  for (const { level, text } of notes) writeLog(level, text);
  updateStatus();
  await addToSummary(truncateMiddleForDisplay(notes.map(renderNote).join("\n\n"), 50_000));
}

async function uploadArtifact(
  { inputs }: ActionInvocation,
  { keys, tasks }: RunPlan,
  taskOutputs: TaskOutput[],
  out: string,
  notes: PublishNote[],
) {
  const ids = new Set([...tasks, ...taskOutputs.map(({ task }) => task)].map(({ id }) => id));
  try {
    const { uploadOutput } = await import("./artifact.ts");
    return await uploadOutput(keys.artifact, out, [...Object.values(REPORT_FILES), ...ids]);
  } catch (error) {
    // With `mode: run`, the `publish` job receives the output only through the artifact.
    const level = inputs.mode === "run" ? "error" : "warning";
    const text = `No artifact was uploaded (\`upload-artifact: false\` disables the upload). ${getErrorMessage(error)}`;
    notes.push({ level, text });
    return undefined;
  }
}

/** Returns the ids of the tasks for which a write to GitHub failed. */
async function publishResults(
  invocation: ActionInvocation,
  runPlan: RunPlan,
  taskOutputs: TaskOutput[],
  links: RunLinks,
  notes: PublishNote[],
) {
  const { trigger, keys } = runPlan;
  const publisher = { ...invocation, links };
  const tasks = [];
  for (const taskOutput of taskOutputs) {
    const target = isTaskOnCheckout(invocation.root, taskOutput.task)
      ? trigger.target
      : await findOtherRepositoryTarget(invocation, taskOutput.task);
    tasks.push({ taskOutput, target, reviewKey: keys.getReviewKey(taskOutput.task) });
  }
  const request = {
    tasks: await resolveActionItems(publisher, tasks, notes),
    comment: { target: trigger.target, key: keys.comment },
  };
  await using cleanup = new AsyncDisposableStack();
  const plan = await createPublishPlan(publisher, request, cleanup);
  // A commit can have a weaker verdict than its task, as when the checks ran with uncommitted files.
  const commitResults = new Map(plan.tasks.map(({ taskOutput: { result } }) => [result.id, result]));
  const weakerResults = taskOutputs.map(({ result }) => {
    const commitResult = commitResults.get(result.id);
    return commitResult && isStrongerVerdict(result, commitResult) ? commitResult : result;
  });
  setVerdictOutputs(weakerResults.filter(isReported));
  writeAnnotations(
    plan.tasks.flatMap(({ taskOutput, findings }) =>
      isTaskOnCheckout(invocation.root, taskOutput.task) ? findings : [],
    ),
  );
  const { pullRequestUrls, failedTaskIds, publishedTasks } = await executePlan(publisher, plan, (note) =>
    notes.push(note),
  );
  setOutput("pull-request-url", pullRequestUrls.join("\n"));
  const itemStore = createBranchStateStore(invocation, "items", runPlan);
  notes.push(...(await recordPublishedItems(publisher, publishedTasks, itemStore)));
  return failedTaskIds;
}

async function findOtherRepositoryTarget({ auth }: ActionInvocation, task: Task): Promise<GitHubTarget | undefined> {
  const repository = await findRepository(task.repo, auth);
  return repository && { repository };
}
