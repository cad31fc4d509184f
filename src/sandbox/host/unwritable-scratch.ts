import { UnwritableDirectoryError } from "../../lib/directories.ts";
import { TaskTermination } from "../../transcript/termination.ts";

export const createUnwritableScratchError = (directory: string, cause: unknown): TaskTermination =>
  new TaskTermination("sandbox_error", new UnwritableDirectoryError(directory, cause, "RUNNER_SCRATCH").message);
