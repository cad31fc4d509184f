// Replaces the download of an artifact with the steps of the job that builds it.

import path from "node:path";
import { type CiJob, type CiStep, findActionInputs, toRelativePath } from "./job.ts";

const DEFAULT_ARTIFACT_NAME = "artifact";

/** Returns the directory that an upload's `path` input is relative to in the artifact, if it has one pattern. */
function findUploadRoot(patterns = ""): string | undefined {
  const [pattern = "", ...others] = patterns.split("\n").filter((line) => !line.trim().startsWith("!"));
  // A last segment with an extension is taken to be a file.
  return others.length > 0 ? undefined : toRelativePath(pattern.replace(/[^/]*\*.*|[^/]+\.\w+$/, ""));
}

/** Returns the steps after which the artifact `name` is in `directory`. */
function findProducerSteps(jobs: CiJob[], name: string | undefined, directory: string): CiStep[] | undefined {
  for (const { steps } of jobs) {
    const uploadIndex = steps.findIndex((step) => {
      const inputs = findActionInputs(step, "actions/upload-artifact");
      return inputs && (inputs.name ?? DEFAULT_ARTIFACT_NAME) === name && findUploadRoot(inputs.path) === directory;
    });
    if (uploadIndex >= 0) return steps.slice(0, uploadIndex);
  }
  return undefined;
}

/** Sets `artifacts` on each step after a download. `jobs` are those of one workflow run. */
export function inlineArtifactProducers(jobs: CiJob[]): CiJob[] {
  const resolvedJobs = [...jobs];
  for (const [index, job] of jobs.entries()) {
    const artifacts: NonNullable<CiStep["artifacts"]> = [];
    const steps = job.steps.flatMap((step) => {
      const inputs = findActionInputs(step, "actions/download-artifact");
      if (!inputs) return artifacts.length > 0 ? { ...step, artifacts: [...artifacts] } : step;
      const directory = toRelativePath(inputs.path ?? ".");
      const producerSteps = findProducerSteps(resolvedJobs.toSpliced(index, 1), inputs.name, directory);
      artifacts.push({ directory, isBuilt: !!producerSteps });
      return [...(producerSteps ?? []), step];
    });
    // Two artifacts may have the same producer.
    resolvedJobs[index] = { ...job, steps: [...new Set(steps)] };
  }
  return resolvedJobs;
}

/** Whether `script`, which runs in `workingDirectory`, names a path in the artifact's `directory`. */
export function readsArtifact(script: string, workingDirectory: string, directory: string): boolean {
  const paths = script.split(/[\s"'=]+/).map((word) => toRelativePath(word));
  return [workingDirectory, ...paths, ...paths.map((name) => path.posix.join(workingDirectory, name))].some(
    (name) => directory !== "." && `${name}/`.startsWith(`${directory}/`),
  );
}
