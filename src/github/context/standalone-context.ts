// Collects a task's `context` sources outside the Action, where there is no event, using GITHUB_TOKEN.

import type { Env } from "../../lib/env.ts";
import { collectHostSecrets } from "../../lib/secrets.ts";
import { createTemporaryDirectory } from "../../lib/temporary-directory.ts";
import type { TaskContext } from "../../task/context.ts";
import { getTaskSecrets } from "../../task/secrets.ts";
import type { Task } from "../../task/task.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { createGitHubApi, readAuthFromEnv } from "../client.ts";
import { collectContext } from "./task-context.ts";

export async function collectStandaloneContext(
  task: Task,
  checkout: string,
  env: Env,
  cleanup: AsyncDisposableStack,
): Promise<TaskContext> {
  if (task.merge)
    throw new TaskTermination(
      "github_error",
      "`merge: base` needs a pull request's event, so it works only in the Action.",
    );
  const auth = readAuthFromEnv(env);
  if (!auth.token) throw new TaskTermination("github_error", "`context` reads from GitHub. Set GITHUB_TOKEN.");
  const tempDirectory = createTemporaryDirectory("context", cleanup);
  const secrets = getTaskSecrets(task, env, collectHostSecrets(env));
  return collectContext(task, { api: createGitHubApi(auth), auth, secrets, checkout, tempDirectory });
}
