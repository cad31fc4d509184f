// A model reviews the patch for defects that no rule detects, in one request that has none of the agent's history.

import * as z from "zod";
import type { CheckContext } from "../../checks/context.ts";
import type { Failure } from "../../checks/failure.ts";
import { computeSha256 } from "../../lib/hash.ts";
import { parseJson } from "../../lib/json.ts";
import type { Secrets } from "../../lib/secrets.ts";
import { truncateWithEllipsis } from "../../lib/truncate.ts";
import { toJsonSchema } from "../../lib/zod.ts";
import { stripThinking } from "../../model/answer.ts";
import { type Budget, createRequestBudget } from "../../model/budget.ts";
import { ContextOverflowError, type ModelProvider, toReplyEventFields } from "../../model/model.ts";
import { getAuditModel } from "../../task/audit.ts";
import type { Audit } from "../../transcript/events.ts";
import { createMessage, getContentText, isMessage } from "../../transcript/items.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import instructions from "./instructions.md";
import { type AuditInput, buildAuditRequest } from "./request.ts";

const answerSchema = z.object({ objections: z.array(z.object({ path: z.string(), problem: z.string() })) });

/** About 75,000 tokens. The limit is lower for a model with a small context window. */
const MAX_DIFF_BYTES = 300_000;
const DIFF_BYTES_PER_TOKEN = 2;
/** An unparsable reply or a context overflow is retried once. */
const MAX_ATTEMPTS = 2;
const MAX_OBJECTIONS = 10;
const MAX_OBJECTION_LENGTH = 1000;

export interface AuditContext extends Pick<CheckContext, "task" | "signal" | "emit" | "budget"> {
  provider: ModelProvider;
  secrets: Secrets;
  batchBudget: Budget;
}

/** Resolves to undefined if the audit is skipped. */
export type Auditor = (
  input: Omit<AuditInput, "task"> & { patch: Buffer; isSuspicious: boolean },
) => Promise<Audit | undefined>;

/**
 * Returns undefined if the task disables the audit. `taskTexts` are its instructions and prompts. Each patch is audited
 * once, including that of `previous`, so that retries cannot produce a pass by chance.
 */
export function createAuditor(
  context: AuditContext,
  taskTexts: string[],
  previous?: { patch: Buffer; audit: Audit },
): Auditor | undefined {
  const modelName = getAuditModel({ ...context.task, audit: context.task.audit ?? true });
  if (!modelName) return undefined;
  const auditsByHash = new Map(previous ? [[computeSha256(previous.patch), previous.audit]] : []);
  return async ({ patch, parts, checks, proofMessages, isSuspicious }) => {
    // Once a patch is audited, so are its revisions, which might only hide the signal.
    if (!getAuditModel(context.task) && !isSuspicious && auditsByHash.size === 0) return undefined;
    if (context.provider.isAuditMissing?.(context.task.id)) return undefined;
    const hash = computeSha256(patch);
    const audit =
      auditsByHash.get(hash) ??
      (await requestAudit(context, modelName, { task: taskTexts, parts, checks, proofMessages }));
    auditsByHash.set(hash, audit);
    return audit;
  };
}

async function requestAudit(context: AuditContext, modelName: string, auditInput: AuditInput): Promise<Audit> {
  const { task, provider, emit, secrets, signal } = context;
  emit({ type: "stage.started", stage: "audit" });
  const budget = createRequestBudget(context);
  const outputSchema = toJsonSchema(answerSchema);
  const model = provider.open({
    taskId: task.id,
    model: modelName,
    isAudit: true,
    // Another model may not support the task's effort.
    effort: task.models.includes(modelName) ? task.effort : null,
    tier: task.tier,
    instructions,
    tools: [],
    webSearch: false,
    outputSchema,
    preamble: [],
    budget,
    emit,
  });

  let diffBytes = Math.min(MAX_DIFF_BYTES, DIFF_BYTES_PER_TOKEN * model.compactAt);
  let correction = "";
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const { text, isPartial } = buildAuditRequest(auditInput, diffBytes);
    const input = [createMessage("user", secrets.mask(text) + correction)];
    budget.beginStep();
    const startMs = performance.now();
    const reply = await model.respond(input, signal).catch((error) => {
      if (!(error instanceof ContextOverflowError)) throw error;
      diffBytes = Math.min(diffBytes, text.length) / 4;
    });
    if (!reply) continue;
    budget.spend(reply);
    const objections = parseObjections(
      secrets.mask(stripThinking(getContentText(reply.items.findLast(isMessage)?.content))),
    );
    emit({ type: "audit.response", ...toReplyEventFields(model, reply, startMs), objections: objections ?? null });
    if (objections) return { model: modelName, objections, ...(isPartial && { partial: true }) };
    correction = "\n\nReply with only the JSON object, and keep it short.";
  }
  return { model: modelName, objections: null };
}

/** A server that does not enforce the schema may put a code fence or prose around the JSON. */
function parseObjections(answer: string): Audit["objections"] | undefined {
  const json = answer.slice(answer.indexOf("{"), answer.lastIndexOf("}") + 1);
  return answerSchema
    .safeParse(parseJson(json))
    .data?.objections.slice(0, MAX_OBJECTIONS)
    .map(({ path, problem }) => ({
      path: truncateWithEllipsis(path, 200),
      problem: truncateWithEllipsis(problem, MAX_OBJECTION_LENGTH),
    }));
}

export function toAuditFailure({ objections }: Audit): Failure | undefined {
  if (!objections?.length) return undefined;
  const list = objections.map(({ path, problem }) => `- ${path && `\`${path}\`: `}${problem}`).join("\n");
  const feedback =
    `A second reader, who saw only the task, your patch and the checks' results, objects:\n${list}\n` +
    "Only a change to the patch answers an objection. If one rests on a misreading, make the code or its comments clearer.";
  return { termination: new TaskTermination("audit_failed", `The audit objects:\n${list}`), feedback };
}
