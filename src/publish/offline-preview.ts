// Describes a write for a dry run that cannot read from GitHub, with the facts on which the real write depends.

import fs from "node:fs";
import { getPullRequestBranch, type PullRequestSettings } from "../github/target.ts";
import { parseGitPatch } from "../patch/parse.ts";
import { buildTaskTree, getParentCommit } from "./build-commit.ts";
import { formatChangeTitle, formatCommitMessage, formatNameLists, formatPullRequestBody } from "./change-text.ts";
import { EMPTY_PATCH_MESSAGE, type PublishNote, skipWrite } from "./notes.ts";
import type { PlanContext, PlannedWrite, PlanPart } from "./plan-types.ts";
import { hasOpenLimit } from "./pull-limits.ts";
import { type Route, routeChanges } from "./route.ts";
import { formatChangedFiles } from "./task-output.ts";
import { getRefName, rejectReservedBranch } from "./task-pull.ts";

import { loadTemplates } from "./templates.ts";

interface Preview extends Pick<PlannedWrite, "action" | "reason" | "details"> {
  /** Each fact that could not be read from GitHub, with its effect on the write. */
  unknowns: string[];
}

/** Returns a write that can be printed but not executed. */
export function toPreviewWrite({ details, unknowns, ...write }: Preview): PlannedWrite {
  const caveat = ["This depends on what could not be read from GitHub:", ...unknowns.map((fact) => `- ${fact}`)];
  return {
    ...write,
    details: [...details, caveat.join("\n")],
    execute: () => Promise.reject(new Error("An offline plan can only be printed.")),
  };
}

export function previewPush(context: PlanContext): Promise<PlanPart> {
  const { taskOutput, target } = context;
  return previewChanges(context, "push", {
    action: `push to #${target.number}`,
    reason: "new_change",
    details: [taskOutput.result.merge ? "" : formatCommitMessage(context), formatChangedFiles(taskOutput)],
    unknowns: ["Its branch. The push is refused if that is the default branch, or has moved since the task started."],
  });
}

export async function previewPullRequest(context: PlanContext, settings: PullRequestSettings, warnings: PublishNote[]) {
  const { taskOutput, target, pullNumber } = context;
  const { task } = taskOutput;
  const ref = getRefName(task);
  const base = settings.base ?? (ref || pullNumber ? undefined : target.branch);
  const fallbackBase = ref ? `${ref} if that is a branch, or else the default branch` : "the default branch";
  const baseText = base ?? (pullNumber && !ref ? `the branch of #${pullNumber}` : fallbackBase);
  const unknowns = [
    "The base. The changes are refused if the task started from a commit that is not on it.",
    "The branch and its pull requests. They are left alone if somebody else committed there or closed these changes.",
  ];
  if (hasOpenLimit(task, target)) {
    const duplicateClause = target.isIssue ? `, or if another closes #${target.number}` : "";
    unknowns.push(`The open pull requests. None is opened if the task has ${settings.maxOpen}${duplicateClause}.`);
  }

  // The branch name ends with the base, unless `target.number` is set or the base is the default branch.
  const branch = getPullRequestBranch(task, settings, target.number);
  const suffixedBranch = getPullRequestBranch(task, settings, target.number ?? base ?? ref);
  if (branch === suffixedBranch) rejectReservedBranch(branch, [base]);
  else {
    const condition = `${base ?? "the base"} is the default branch`;
    unknowns.unshift(`The default branch. The branch is ${branch} if ${condition}, and ${suffixedBranch} if not.`);
  }
  const branchText = branch === suffixedBranch ? branch : `${branch}[${suffixedBranch.slice(branch.length)}]`;
  const templates = await loadTemplates(context, getParentCommit(taskOutput, undefined));
  return previewChanges(context, "pull request", {
    action: `open or update a ${settings.draft ? "draft " : ""}pull request from ${branchText}`,
    reason: "new_change",
    details: [
      formatChangeTitle(context),
      `Base: ${baseText}`,
      ...formatNameLists(settings),
      formatChangedFiles(taskOutput),
      formatPullRequestBody(context, { warnings, templates }),
    ],
    unknowns,
  });
}

/** Validates the patch as far as the local objects allow, and adds the remaining unknowns to `preview`. */
async function previewChanges(context: PlanContext, routeKind: Route["kind"], preview: Preview): Promise<PlanPart> {
  const { taskOutput, pullNumber } = context;
  const { merge, needs } = taskOutput.result;
  const unknowns = [...preview.unknowns];
  const forkRouteKind = routeChanges(taskOutput, { fork: true }).kind;
  if (pullNumber && forkRouteKind !== routeKind) {
    const effect = forkRouteKind === "none" ? "the changes are not published" : "they get a pull request instead";
    unknowns.unshift(`Whether #${pullNumber} is from a fork. If it is, ${effect}.`);
  }

  const git = await context.getScratchGit();
  const parent = getParentCommit(taskOutput, undefined);
  if (merge) {
    unknowns.push(
      "The merge, which is recomputed. The patch is refused if it breaks a rule or leaves a conflict marker.",
    );
  } else if (needs?.length) {
    unknowns.push(
      `The changes of ${needs.map(({ id }) => id).join(", ")}. This commit is stacked on them, and is published only if they are.`,
    );
  } else if (await git.tryRun(["rev-parse", "--verify", `${parent}^{tree}`])) {
    if (!(await buildTaskTree(git, taskOutput, parent))) return skipWrite(EMPTY_PATCH_MESSAGE, "empty_patch");
  } else {
    // Without the parent commit, only the patch's syntax can be validated.
    parseGitPatch(fs.readFileSync(taskOutput.patchFile));
    unknowns.push(
      `The commit ${parent.slice(0, 7)}. The patch is refused if it does not apply there, breaks a rule or adds a secret.`,
    );
  }
  return { writes: [toPreviewWrite({ ...preview, unknowns })] };
}
