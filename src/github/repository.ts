import type { GitHubApi } from "./client.ts";
import { ignoreStatus } from "./errors.ts";
import type { Repository } from "./target.ts";

export const readDefaultBranch = async (api: GitHubApi, { name }: Repository): Promise<string> =>
  (await api.rest.repos.get(name)).data.default_branch;

export async function hasWriteAccess(api: GitHubApi, { name }: Repository, username: string): Promise<boolean> {
  const response = await api.rest.repos.getCollaboratorPermissionLevel({ ...name, username }).catch(ignoreStatus(404));
  // GitHub reports the maintain role as write, and triage as read.
  return ["admin", "write"].includes(response?.data.permission ?? "");
}

/** Lists the artifacts called `name`, across all workflow runs. */
export const listArtifacts = async (api: GitHubApi, repository: Repository, name: string) =>
  (await api.rest.actions.listArtifactsForRepo({ ...repository.name, name, per_page: 100 })).data.artifacts;

/** `commit.tree` must already exist on GitHub. The author is the token's owner. */
export const createCommit = async (
  api: GitHubApi,
  { name }: Repository,
  commit: { message: string; tree: string; parents: string[] },
) => (await api.rest.git.createCommit({ ...name, ...commit })).data;

export async function rerunFailedJobs(api: GitHubApi, { name }: Repository, run_id: number): Promise<void> {
  await api.rest.actions.reRunWorkflowFailedJobs({ ...name, run_id });
}
