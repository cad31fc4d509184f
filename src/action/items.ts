// Restricts the items of `for_each` to the scope of their trusted tasks.

import { findRepository, getFullName } from "../github/target.ts";
import { equalsIgnoringCase } from "../lib/text.ts";
import { resolveItemTargets } from "../publish/item-targets.ts";
import { type PublishNote, prefixTaskId } from "../publish/notes.ts";
import type { PlanRequest, Publisher } from "../publish/plan-types.ts";
import { hasLiteralOwner } from "../task/item-repo.ts";
import { type ActionInvocation, isTaskOnCheckout } from "./invocation.ts";

/** Returns the tasks that may be published, each item with its own target. */
export function resolveActionItems(
  invocation: ActionInvocation & Publisher,
  tasks: PlanRequest["tasks"],
  notes: PublishNote[],
): Promise<PlanRequest["tasks"]> {
  const { auth, inputs, repository, root } = invocation;
  const { owner } = repository.name;
  // The publisher cannot repeat a command, so the artifact alone says which repository its item chose.
  const tasksInScope = tasks.filter(({ taskOutput, target }) => {
    const pattern = taskOutput.task.item?.repoPattern;
    if (!pattern || !target || hasLiteralOwner(pattern)) return true;
    if (equalsIgnoringCase(target.repository.name.owner, owner)) return true;
    const text = `Nothing was published, because ${getFullName(target.repository)} does not belong to ${owner}. Write its owner in the task's \`repo\`.`;
    notes.push(prefixTaskId(taskOutput, { level: "error", text }));
    return false;
  });
  return resolveItemTargets(invocation, tasksInScope, {
    findDefaultRepository: async (repo) => (isTaskOnCheckout(root, { repo }) ? repository : findRepository(repo, auth)),
    commentKey: inputs.commentKey,
    isOffline: false,
    reportNote: (note) => notes.push(note),
  });
}
