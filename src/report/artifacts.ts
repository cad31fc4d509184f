import { MAX_ARTIFACT_BYTES, MAX_ARTIFACT_COUNT } from "../task/artifacts.ts";
import type { RefusedArtifact, TaskResult } from "../transcript/events.ts";

const MAX_LINES = 20;

const REFUSAL_REASONS: Record<RefusedArtifact["reason"], string> = {
  symlink: "it is a symlink",
  credential: "it is a credential file, or one that git encrypts",
  contains_secret: "it contains a secret that cannot be masked",
  uninspectable:
    "the task has a secret, and this compressed data could not be searched for it. Use a smaller, unencrypted zip, gzip or zstd file",
  too_large: `the limit is ${MAX_ARTIFACT_BYTES >> 20} MiB in total`,
  too_many: `the limit is ${MAX_ARTIFACT_COUNT} files`,
  copy_failed: "it could not be copied",
};

/** Returns one line for each file. Refused files come first, so that truncation does not hide them. */
export function formatArtifactLines(
  { artifacts = [], refused_artifacts = [] }: Pick<TaskResult, "artifacts" | "refused_artifacts">,
  quote = (name: string) => name,
): string[] {
  const lines = [
    ...refused_artifacts.map(({ path, reason }) => `${quote(path)} (not saved: ${REFUSAL_REASONS[reason]})`),
    ...artifacts.map(({ path, masked }) => `${quote(path)}${masked ? " (a secret is masked)" : ""}`),
  ];
  const omittedCount = lines.length - MAX_LINES;
  return omittedCount > 0 ? [...lines.slice(0, MAX_LINES), `… and ${omittedCount} more, in result.json`] : lines;
}
