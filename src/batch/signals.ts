import fs from "node:fs";
import { TaskTermination } from "../transcript/termination.ts";

/**
 * Until `cleanup` runs, converts a signal or an uncaught exception into an abort with a `TaskTermination`, so that
 * running tasks save their work. A second signal is ignored, because npm and CI runners often send two.
 */
export function watchSignals(cleanup: AsyncDisposableStack): AbortSignal {
  const controller = new AbortController();
  const cancel = (reason: "sigint" | "sigterm", name: string) =>
    controller.abort(new TaskTermination(reason, `Cancelled by ${name}.`));
  const listeners = {
    SIGINT: () => cancel("sigint", "SIGINT"),
    SIGTERM: () => cancel("sigterm", "SIGTERM"),
    // Node resets the SIGHUP disposition that `nohup` sets. A run whose stdout is a file needs no terminal.
    SIGHUP: () => fs.fstatSync(1).isFile() || cancel("sigterm", "SIGHUP"),
    uncaughtException(error: unknown) {
      const trace = error instanceof Error ? error.stack : error;
      controller.abort(new TaskTermination("internal_error", `runner crashed. Please report this:\n${trace}`));
    },
  };
  for (const [name, listener] of Object.entries(listeners)) {
    process.on(name, listener);
    cleanup.defer(() => void process.off(name, listener));
  }
  return controller.signal;
}
