import { ignoreError } from "../lib/errors.ts";
import { getOrCreate } from "../lib/maps.ts";
import type { GitHubApi } from "./client.ts";
import type { Repository } from "./target.ts";

interface TemplatesResponse {
  repository: { pullRequestTemplates: { body: string | null }[] | null } | null;
}

const OWNER_TEMPLATES_QUERY = `query ($owner: String!) {
  repository(owner: $owner, name: ".github") { pullRequestTemplates { body } }
}`;

/** By client and owner, since every task of a batch has the same result. */
const ownerTemplateCache = new WeakMap<GitHubApi, Map<string, Promise<string[]>>>();

/** Reads the default templates in the owner's `.github` repository. Most owners have none, which is an error. */
export function readOwnerTemplates(api: GitHubApi, { name: { owner } }: Repository): Promise<string[]> {
  const templatesByOwner = getOrCreate(ownerTemplateCache, api, () => new Map());
  return getOrCreate(templatesByOwner, owner, async () => {
    const response = await api.graphql<TemplatesResponse>(OWNER_TEMPLATES_QUERY, { owner }).catch(ignoreError);
    return response?.repository?.pullRequestTemplates?.flatMap(({ body }) => body || []) ?? [];
  });
}
