// Writes the notes in the tasks' results to the Action's memory.

import { isGitUrl } from "../git/location.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { createWarning, type PublishNote } from "../publish/notes.ts";
import type { TaskOutput } from "../publish/task-output.ts";
import { getMemoryOwner, mayRunForkCode, updateMemory } from "../task/memory.ts";
import type { ActionInvocation } from "./invocation.ts";
import type { RunPlan } from "./run-plan.ts";
import { createRefStateStore } from "./state.ts";

/** A task's memory spans the branches of its repository. */
export const createMemoryStore = (invocation: ActionInvocation) =>
  createRefStateStore(invocation, "memory", ({ repo }) => isGitUrl(repo) && repo);

/** The trusted task and the event decide what is written, since the results are untrusted. Returns warnings. */
export async function saveMemory(
  invocation: ActionInvocation,
  runPlan: RunPlan,
  taskOutputs: TaskOutput[],
): Promise<PublishNote[]> {
  if (runPlan.trigger.fork) return [];
  const writers = taskOutputs.filter(
    ({ task, result }) => task.memory && !mayRunForkCode(task) && result.memory_updates?.length,
  );
  const notes: PublishNote[] = [];
  const store = createMemoryStore(invocation);
  try {
    for (const outputs of Map.groupBy(writers, ({ task }) => JSON.stringify(getMemoryOwner(task))).values()) {
      const updates = outputs.flatMap(({ result }) => result.memory_updates ?? []);
      const warning = outputs[0] && (await updateMemory(store, outputs[0].task, updates));
      if (warning) notes.push(createWarning(warning));
    }
  } catch (error) {
    const cause = invocation.secrets.mask(getErrorMessage(error));
    notes.push(
      createWarning(`Could not save the memory (requires \`contents: write\`). result.json has the notes. ${cause}`),
    );
  }
  return notes;
}
