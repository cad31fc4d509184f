// Stores the Action's state between runs in git refs. The `run` job reads it, and the `publish` job writes it.

import fs from "node:fs";
import path from "node:path";
import { context } from "@actions/github";
import { createScratchRepository } from "../github/client.ts";
import { hashKey } from "../github/comments.ts";
import { readStateRefs, writeStateRef } from "../github/state-refs.ts";
import type { StateKind, StateOwner, StateStore } from "../task/state.ts";
import type { ActionInvocation } from "./invocation.ts";
import type { RunPlan } from "./run-plan.ts";

/** The same task may have another outcome on another branch. */
export const createBranchStateStore = (invocation: ActionInvocation, kind: StateKind, { trigger }: RunPlan) =>
  createRefStateStore(invocation, kind, () => trigger.target.branch);

/**
 * Fetches the refs once, on first use. A write fails if another run has changed the value since that fetch. A task has
 * one value for each workflow and each result of `getScope`.
 */
export function createRefStateStore(
  { auth, repository, temp, inputs }: ActionInvocation,
  kind: StateKind,
  getScope: (owner: StateOwner) => unknown,
): StateStore {
  const computeKey = (owner: StateOwner) => hashKey(context.workflow, getScope(owner), inputs.commentKey, owner.id);

  async function fetchState() {
    const git = await createScratchRepository(fs.mkdtempSync(path.join(temp, `${kind}-`)), auth);
    return { git, stored: await readStateRefs(git, repository.url, kind) };
  }
  let cachedState: ReturnType<typeof fetchState> | undefined;
  const getState = () => (cachedState ??= fetchState());

  return {
    read: async (owner) => (await getState()).stored.get(computeKey(owner))?.value,
    async write(owner, value) {
      const { git, stored } = await getState();
      const key = computeKey(owner);
      await writeStateRef(git, repository.url, { kind, key, previous: stored.get(key) }, value);
    },
    invalidate() {
      cachedState = undefined;
    },
  };
}
