// Orders and validates the dependency graph that `needs` defines.

import { getOrCreate } from "../lib/maps.ts";
import { formatSuggestion, type KeyPath } from "./diagnostics.ts";
import { hasPrompt, shouldPublishChange, type Task } from "./task.ts";

type DependencyNode = Pick<Task, "id" | "needs">;

/**
 * Sorts `tasks` topologically, otherwise preserving input order. A dependency that is not in `tasks` is ignored.
 * `onCycle` receives the ids of each cycle, with the first id repeated at the end.
 */
export function sortByDependencies<TaskNode extends DependencyNode>(
  tasks: readonly TaskNode[],
  onCycle?: (ids: string[]) => void,
): TaskNode[] {
  const byId = new Map(tasks.map((task) => [task.id, task]));
  const ordered = new Set<TaskNode>();
  for (const root of tasks) {
    // Iterative, since a chain of thousands of tasks would overflow the call stack.
    const stack = [{ task: root, needs: root.needs.values() }];
    const onStack = new Set([root]);
    for (let frame = stack.at(-1); frame; frame = stack.at(-1)) {
      const { done, value: id } = frame.needs.next();
      const need = done ? undefined : byId.get(id);
      if (done) {
        ordered.add(frame.task);
        onStack.delete(frame.task);
        stack.pop();
      } else if (need && onStack.has(need)) {
        const cycle = stack.slice(stack.findIndex(({ task }) => task === need));
        onCycle?.([...cycle.map(({ task }) => task.id), id]);
      } else if (need && !ordered.has(need)) {
        stack.push({ task: need, needs: need.needs.values() });
        onStack.add(need);
      }
    }
  }
  return [...ordered];
}

/** Sets `dependentBranches` on each task with a prompt whose patch is published only by the tasks that need it. */
export function addDependentBranches(tasks: Task[]): Task[] {
  const branchesById = new Map<string, Set<string>>();
  for (const task of sortByDependencies(tasks).reverse()) {
    const { pullRequest } = task.publish;
    const ownBranches = pullRequest ? [pullRequest.branch] : [];
    const branches = shouldPublishChange(task) ? ownBranches : branchesById.get(task.id);
    if (!branches) continue;
    for (const id of task.needs) {
      const needBranches = getOrCreate(branchesById, id, () => new Set());
      for (const branch of branches) needBranches.add(branch);
    }
  }
  return tasks.map((task) => {
    const branches = hasPrompt(task) && !shouldPublishChange(task) && branchesById.get(task.id);
    return branches ? { ...task, dependentBranches: [...branches] } : task;
  });
}

/** Reports each unknown task id in `needs`, and each dependency cycle. */
export function validateDependencies(
  tasks: readonly DependencyNode[],
  reportError: (id: string, keyPath: KeyPath, message: string) => void,
): void {
  const ids = new Set(tasks.map(({ id }) => id));
  for (const { id, needs } of tasks) {
    for (const [index, need] of needs.entries()) {
      if (ids.has(need)) continue;
      const otherIds = [...ids].filter((other) => other !== id);
      const hint = otherIds.length > 0 ? formatSuggestion(need, otherIds) : "Pass its file too.";
      reportError(id, ["needs", index], `no task of this run has the id "${need}". ${hint}`);
    }
  }
  sortByDependencies(tasks, (cycle) =>
    reportError(cycle[0] ?? "", ["needs"], `dependency cycle: ${cycle.join(" needs ")}. Remove one dependency.`),
  );
}
