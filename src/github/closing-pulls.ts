import { equalsIgnoringCase } from "../lib/text.ts";
import type { GitHubApi } from "./client.ts";
import { getFullName, type Repository } from "./target.ts";

export interface ClosingPull {
  url: string;
  /** Undefined unless the branch is in the issue's repository. */
  branch: string | undefined;
}

interface PullNode {
  url: string;
  state: string;
  headRefName: string;
  headRepository: { nameWithOwner: string } | null;
}

interface ClosingPullsResponse {
  repository: { issue: { closedByPullRequestsReferences: { nodes: (PullNode | null)[] } } };
}

const CLOSING_PULLS_QUERY = `query($owner: String!, $repo: String!, $number: Int!) {
  repository(owner: $owner, name: $repo) {
    issue(number: $number) {
      closedByPullRequestsReferences(first: 100) { nodes { url state headRefName headRepository { nameWithOwner } } }
    }
  }
}`;

/** Lists the open pull requests that close issue `number`, by a keyword or by a link that a user added. */
export async function listClosingPulls(api: GitHubApi, repository: Repository, number: number): Promise<ClosingPull[]> {
  const response = await api.graphql<ClosingPullsResponse>(CLOSING_PULLS_QUERY, { ...repository.name, number });
  return response.repository.issue.closedByPullRequestsReferences.nodes.flatMap((node) => {
    if (node?.state !== "OPEN") return [];
    const isLocal = equalsIgnoringCase(node.headRepository?.nameWithOwner ?? "", getFullName(repository));
    return { url: node.url, branch: isLocal ? node.headRefName : undefined };
  });
}
