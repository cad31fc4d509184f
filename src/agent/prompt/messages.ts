// The messages that the runner sends to the model.

import { wrapInBackticks } from "../../lib/text.ts";
import { MAX_ARTIFACT_BYTES, MAX_ARTIFACT_COUNT, TEMP_ARTIFACTS_NAME } from "../../task/artifacts.ts";
import type { Policy } from "../../task/config/config.ts";
import type { SandboxMode, Task } from "../../task/task.ts";
import { createMessage, type HistoryItem } from "../../transcript/items.ts";

const FILE_ACCESS_TEXT: Record<SandboxMode, string> = {
  "read-only":
    "Commands run in a sandbox, and the workspace is read-only: report, and change nothing. /tmp and your home directory are private and writable.",
  "workspace-write":
    "Commands run in a sandbox. You can write to the workspace, /tmp and your home directory; everything else is read-only or absent, and there is no sudo.",
  "danger-full-access":
    "There is no sandbox: commands run on the host, with its files and network. Write only to the workspace and to temporary directories unless the task says otherwise.",
};

const APPROVAL_TEXT: Record<Policy["approval"], string> = {
  never: "These permissions are fixed: there is no way to ask for more.",
  "on-request":
    "If the task needs another host, call request_network. Policy answers at once, and its answer is final.",
  untrusted: "Only commands that policy allows will run, and there is no way to ask for more.",
};

const formatListLine = (label: string, values: readonly (string | number)[]) =>
  values.length ? [`${label}: ${values.join(", ")}.`] : [];

/** Contains no workspace path, so that tasks share it as a cached prefix. */
export function createPermissionsMessage(mode: SandboxMode, sandbox: Task["sandbox"], policy: Policy): HistoryItem {
  const network = [
    sandbox.network.length
      ? `Through the proxy that is already set up you can reach only these hosts: ${sandbox.network.join(", ")}.`
      : "There is no network, so work with what is installed.",
    "Servers that you start on localhost work, and stay up between commands.",
    ...formatListLine("These services are on localhost, by port", sandbox.services),
  ];
  const lines = [
    FILE_ACCESS_TEXT[mode],
    ...(mode === "workspace-write" ? formatListLine("You can also write to", sandbox.write) : []),
    ...formatListLine("You can also read", sandbox.read),
    ...(mode === "danger-full-access" ? [] : [network.join(" ")]),
    APPROVAL_TEXT[policy.approval],
    ...(policy.approval === "untrusted" ? formatListLine("Allowed commands", policy.commands.allow) : []),
    ...formatListLine("Commands that policy refuses", policy.commands.deny),
  ];
  const text = `<permissions instructions>\n${lines.join("\n")}\n</permissions instructions>`;
  return { ...createMessage("developer", text), runner_kind: "permissions" };
}

/** `facts` are additional XML elements. Those with an empty value are omitted. */
export function createEnvironmentMessage(
  cwd: string,
  facts: Record<string, string | null | undefined> = {},
): HistoryItem {
  const elements = Object.entries({ cwd, shell: "bash", ...facts }).flatMap(([name, value]) =>
    value ? [`<${name}>${value.replaceAll("</", "<\\/")}</${name}>`] : [],
  );
  const text = `<environment_context>\n${elements.join("\n")}\n</environment_context>`;
  return { ...createMessage("user", text), runner_kind: "environment" };
}

const REQUIRED_PROOF_TEXT = {
  verified: "The checks must run the code that you change.",
  fail_to_pass: "A test or check must fail without your change to the source.",
};

/** Describes the change rules and the `require` that the patch must satisfy, in addition to the checks. */
export function describeRules({ changes, require: requiredProof }: Task): string {
  const { required, allow, deny, maxFiles, tests } = changes;
  return [
    ...(required ? ["A change is required."] : []),
    ...(requiredProof ? [REQUIRED_PROOF_TEXT[requiredProof]] : []),
    ...(requiredProof && !tests ? ["The existing tests must pass unchanged, as `changes.tests` is not set."] : []),
    ...formatListLine("Change only these paths, from the repository's root", (allow ?? []).map(wrapInBackticks)),
    ...formatListLine("Never add, change or delete these paths, from the repository's root", deny.map(wrapInBackticks)),
    ...(tests ? ["Changing existing tests or the checks is part of this task."] : []),
    ...(maxFiles === null ? [] : [`Change at most ${maxFiles} files.`]),
  ].join(" ");
}

/** Describes the files that are saved next to the patch. */
export function describeArtifacts({ artifacts, turns }: Task): string {
  if (artifacts.length === 0) return "";
  return [
    ...formatListLine(
      "Files that you write at these paths, from the repository's root, are saved for the user",
      artifacts.map(wrapInBackticks),
    ),
    "New ones are left out of your patch, so the checks run without them.",
    `The limit is ${MAX_ARTIFACT_COUNT} files and ${MAX_ARTIFACT_BYTES >> 20} MiB.`,
    ...(turns.some(({ mode }) => mode === "read-only")
      ? [`While the workspace is read-only, write them at the same paths under /tmp/${TEMP_ARTIFACTS_NAME}/.`]
      : []),
  ].join(" ");
}

export const formatSchemaInstruction = (schema: object): string =>
  `Your last message must be one JSON value and nothing else, valid under this schema:\n${JSON.stringify(schema)}`;

export const formatRepairRequest = (failures: string, roundsLeft: number): string =>
  `Your work did not pass the runner's verification, which runs on a fresh copy with only the task's setup and your patch.\n\n${failures}\n\n` +
  `Fix the cause, then finish again${roundsLeft ? "" : "; this is your last round"}. If it cannot be fixed honestly, call give_up.`;

export const formatEscalation = (lastMessage: string | null, files: string[], failures: string): string =>
  `Another model tried this task and did not succeed. Its changes are still in the workspace (${files.join(", ") || "none"}): ` +
  `keep, mend or undo them as you see fit.\n\nIt said:\n${lastMessage ?? "nothing"}\n\nWhat still fails:\n${failures}`;

export const formatBudgetWarning = (remaining: string): string =>
  `The run's budget is nearly spent, with ${remaining} left. Bring the work to a consistent state and finish now, saying what is not done.`;

/** Empty if every check passed on the baseline tree. */
export const formatBaselineNote = (failed: string[], flaky: string[]): string =>
  [
    ...formatListLine(
      "These checks failed before you began, and must pass when you finish",
      failed.map(wrapInBackticks),
    ),
    ...formatListLine(
      "These checks are flaky: before you began they failed, and then passed",
      flaky.map(wrapInBackticks),
    ),
  ].join("\n");

export const formatPreviousAttempts = (attempts: { files: string[]; message: string; failure: string }[]): string =>
  [
    "This task has been tried before without success. Those changes are gone. Take a different approach.",
    ...attempts.map(
      ({ files, message, failure }) =>
        `An attempt changed ${files.join(", ") || "nothing"}. It said:\n${message || "nothing"}\nHow it failed:\n${failure}`,
    ),
  ].join("\n\n");

export const PROPOSALS_DROPPED =
  "What was proposed has been dropped. Call propose again, for all of the work as it then stands.";

export const PROPOSALS_KEPT = "What you proposed is kept. Call propose again only to change it.";

export const CONTINUE_PROMPT = "Carry on, and finish the task.";

export const RESUMED =
  "This thread was stopped and has been resumed in a new sandbox. The changes in your patch are in place; running processes, /tmp and git-ignored files that you made are gone.";

export const INTERRUPTED_CALL_OUTPUT =
  "The run was stopped before this call returned. It may have run in part: check before you repeat it.";

export const ANSWERED_PROMPTS_NOTE =
  "The requests above were carried out in earlier turns, and their changes are in the workspace. Do not do them again, though any rules that they set still hold. The current request follows.";

export const DUPLICATE_CALL_OUTPUT = "This call is the same as the one before it, so it was not run again.";
