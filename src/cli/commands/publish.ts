import path from "node:path";
import type { CommandModule, InferredOptionTypes } from "yargs";
import { createLocalStateStore } from "../../batch/local-state.ts";
import { reverifyPushes } from "../../batch/reverify-pushes.ts";
import { createGitHubApi, type GitHubAuth, isGitHubReachable, readAuthFromEnv } from "../../github/client.ts";
import { hashKey } from "../../github/comments.ts";
import { readPull } from "../../github/pulls.ts";
import { findRepository, findSearchRepository, getFullName, type Repository } from "../../github/target.ts";
import type { Env } from "../../lib/env.ts";
import { getErrorMessage, InvalidInputError } from "../../lib/errors.ts";
import { collectHostSecrets } from "../../lib/secrets.ts";
import { sanitizeLogText } from "../../lib/text.ts";
import { appendReason, formatPlan } from "../../publish/format-plan.ts";
import { resolveItemTargets } from "../../publish/item-targets.ts";
import { hasError, type PublishNote, prefixTaskId } from "../../publish/notes.ts";
import { createPublishPlan } from "../../publish/plan.ts";
import type { PlanRequest, Publisher } from "../../publish/plan-types.ts";
import { executePlan } from "../../publish/publish.ts";
import { recordPublishedItems } from "../../publish/record-items.ts";
import { readTaskOutput, type TaskOutput } from "../../publish/task-output.ts";
import { loadConfig } from "../../task/config/load.ts";
import { restoreTask } from "../../task/restore.ts";
import { findTaskDirectories, readTranscript } from "../../transcript/read.ts";
import { TaskTermination } from "../../transcript/termination.ts";
import { createBooleanFlag, createNumberFlag, createStringFlag, repoFlag } from "../flags.ts";

const flags = {
  repo: repoFlag,
  pr: createNumberFlag("pr", "The pull request to comment on, review and push to", { isInteger: true }),
  issue: { ...createNumberFlag("issue", "The issue to comment on", { isInteger: true }), conflicts: "pr" },
  "comment-key": createStringFlag("A key that distinguishes this comment from others for the same tasks"),
  "dry-run": createBooleanFlag("Show what would be published without publishing it; needs no token"),
};

type PublishFlags = InferredOptionTypes<typeof flags> & { out: string };

type PublishIo = { env: Env } & Record<"stdout" | "stderr", { write(text: string): unknown }>;

export const publishCommand: CommandModule<object, PublishFlags> = {
  command: "publish <out>",
  describe: "Post comments, reviews and pull requests from saved output, with GITHUB_TOKEN",
  builder: (yargs) =>
    yargs
      .positional("out", {
        describe: "The output directory of a batch, or of one task",
        type: "string",
        demandOption: true,
      })
      .options(flags)
      .example("$0 publish results", "Open or update the pull request of each task that requests one")
      .example("$0 publish results --pr 12 --dry-run", "Show the comment and the review for a pull request"),
  async handler(argv) {
    process.exitCode = await publishOutput(argv, process);
  },
};

const NOTHING_TO_PUBLISH_MESSAGE =
  "Nothing to publish: no task with `publish.pull_request` changed a file. To comment, pass --pr or --issue.\n";

/** Returns the exit code: 4 if a requested write cannot be published, otherwise 0, regardless of task status. */
export async function publishOutput(flags: PublishFlags, io: PublishIo): Promise<number> {
  const { env } = io;
  const auth = readAuthFromEnv(env);
  // Octokit refuses an empty token. Without one, the plan is offline and makes no request.
  const api = createGitHubApi({ ...auth, token: auth.token || "none" }, (message) =>
    process.stderr.write(`${message}\n`),
  );
  const publisher = { api, auth, secrets: collectHostSecrets(env), links: {} };
  const notes: PublishNote[] = [];
  function reportNote(note: PublishNote) {
    notes.push(note);
    io[note.level === "notice" ? "stdout" : "stderr"].write(sanitizeLogText(`${note.text}\n`));
  }

  const taskOutputs = readTaskOutputs(flags.out, publisher, reportNote);
  if (!auth.token && !flags["dry-run"]) {
    throw new InvalidInputError(
      "GITHUB_TOKEN is not set. Set it to a token that may write contents and pull requests.",
    );
  }
  const request = await buildPlanRequest(taskOutputs, flags, publisher);
  request.tasks = await resolveItemTargets(publisher, request.tasks, {
    findDefaultRepository: async (repo) =>
      (await findRepository(repo, auth, flags.repo)) ?? findSearchRepository(repo, auth),
    commentKey: flags["comment-key"],
    isOffline: Boolean(request.offline),
    reportNote,
  });
  await using cleanup = new AsyncDisposableStack();
  const log = (message: string) => void process.stderr.write(sanitizeLogText(`${message}\n`));
  const tasks = await reverifyPushes(request.tasks, { ...publisher, log, isDryRun: flags["dry-run"] });
  const plan = await createPublishPlan(publisher, { ...request, tasks }, cleanup);
  const text = flags["dry-run"] ? formatPlan(plan, publisher.links) : "";
  if (flags["dry-run"]) {
    io.stdout.write(sanitizeLogText(text));
    for (const task of plan.tasks)
      for (const note of task.notes) reportNote(appendReason(prefixTaskId(task.taskOutput, note)));
  } else {
    const { publishedTasks } = await executePlan(publisher, plan, reportNote);
    const itemStore = createLocalStateStore(env, "items");
    for (const note of await recordPublishedItems(publisher, publishedTasks, itemStore)) reportNote(note);
  }
  if (!text && notes.length === 0) io.stdout.write(NOTHING_TO_PUBLISH_MESSAGE);
  return hasError(notes) ? 4 : 0;
}

/** Reports and skips an incomplete task directory, such as one left by a killed run. */
function readTaskOutputs(
  outputDirectory: string,
  { auth, secrets }: Publisher,
  reportNote: (note: PublishNote) => void,
): TaskOutput[] {
  const directories = findTaskDirectories(outputDirectory, 1);
  if (directories.length === 0) {
    throw new InvalidInputError(
      `${outputDirectory} contains no task output. Pass the --out directory of \`runner batch\`.`,
    );
  }
  return directories.flatMap((directory) => {
    try {
      // The task has already run, so the default policy is sufficient.
      const task = restoreTask(readTranscript(directory).task, loadConfig({ cwd: directory, env: {} }));
      return readTaskOutput(directory, task, auth.env, secrets);
    } catch (error) {
      reportNote({ level: "error", text: secrets.mask(`${path.basename(directory)}: ${getErrorMessage(error)}`) });
      return [];
    }
  });
}

async function buildPlanRequest(
  taskOutputs: TaskOutput[],
  flags: PublishFlags,
  { api, auth }: Publisher,
): Promise<PlanRequest> {
  const repositories = await findRepositories(taskOutputs, flags.repo, auth);
  const taskRepositories = [...repositories.values()];
  const firstRepository = taskRepositories.find((repository) => repository !== undefined);
  const number = flags.pr ?? flags.issue;
  if (
    number &&
    taskRepositories.some(
      (candidate) => !candidate || !firstRepository || getFullName(candidate) !== getFullName(firstRepository),
    )
  ) {
    throw new InvalidInputError(`Cannot determine the repository of #${number}. Pass --repo OWNER/NAME.`);
  }

  const isOffline =
    flags["dry-run"] && !(auth.token && firstRepository && (await isGitHubReachable(auth, firstRepository.name)));
  const pull =
    firstRepository && flags.pr && !isOffline
      ? await readPull(api, firstRepository, flags.pr).catch((error: unknown) => {
          const message = `Could not read ${getFullName(firstRepository)}#${flags.pr}: ${getErrorMessage(error)}`;
          throw new TaskTermination("github_error", `${message}. Check --pr and GITHUB_TOKEN.`);
        })
      : undefined;
  const tasks = taskOutputs.map((taskOutput) => {
    const repository = repositories.get(taskOutput.task.repo);
    const branch =
      (taskOutput.task.item?.github ? undefined : pull?.branch) ?? taskOutput.result.start?.branch ?? undefined;
    const target = repository && { repository, number, isIssue: Boolean(flags.issue), pull, branch };
    return { taskOutput, target, reviewKey: hashKey(flags["comment-key"], taskOutput.task.id) };
  });
  const ids = taskOutputs.map(({ task }) => task.id);
  const comment = { target: tasks[0]?.target, key: hashKey(flags["comment-key"], ids) };
  return { tasks, comment, offline: isOffline ? { pullNumber: flags.pr } : undefined };
}

/** Maps each task's `repo` to its GitHub repository, or to undefined if it has none. */
async function findRepositories(taskOutputs: TaskOutput[], explicitRepository: string | undefined, auth: GitHubAuth) {
  const sources = new Set(taskOutputs.map(({ task }) => task.repo));
  const fallback = sources.size === 1 ? auth.env.GITHUB_REPOSITORY : undefined;
  const repositories = new Map<string, Repository | undefined>();
  for (const source of sources) {
    const taskRepository = await findRepository(source, auth, explicitRepository);
    repositories.set(source, taskRepository ?? (await findRepository(source, auth, fallback)));
  }
  return repositories;
}
