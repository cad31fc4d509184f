import path from "node:path";
import type { History } from "../agent/history.ts";
import {
  createEnvironmentMessage,
  createPermissionsMessage,
  describeArtifacts,
  describeRules,
} from "../agent/prompt/messages.ts";
import { ProjectInstructions } from "../agent/prompt/project-docs.ts";
import { toGitPath } from "../lib/git-paths.ts";
import { isWithin } from "../lib/paths.ts";
import type { Secrets } from "../lib/secrets.ts";
import { joinParagraphs } from "../lib/text.ts";
import { formatSeconds } from "../model/budget.ts";
import { isCredentialName } from "../sandbox/host/credential-files.ts";
import type { Config } from "../task/config/config.ts";
import type { Task, Turn } from "../task/task.ts";
import type { Tool } from "../tools/tool.ts";
import { createMessage, type HistoryItem } from "../transcript/items.ts";
import { TaskTermination } from "../transcript/termination.ts";
import { getAgentPermissions } from "../workspace/permissions.ts";
import { describeLayout } from "../workspace/snapshot/layout.ts";
import type { Workspace } from "../workspace/workspace.ts";

interface EnvironmentOptions {
  task: Task;
  config: Config;
  secrets: Secrets;
  /** Reports an instruction file or skill that was truncated or omitted. */
  warn(message: string): void;
}

const MAX_LISTED_HIDDEN_FILES = 20;

/** Describes the environment and the permissions to the model, and applies each turn's sandbox mode and `cwd`. */
export class PromptEnvironment {
  readonly #options: EnvironmentOptions;
  readonly #workspace: Workspace;
  readonly #hosts: Set<string>;
  #projectInstructions: ProjectInstructions | undefined;
  #turn: Turn;

  constructor(options: EnvironmentOptions, workspace: Workspace, turn: Turn) {
    this.#options = options;
    this.#workspace = workspace;
    this.#turn = turn;
    this.#hosts = new Set(options.task.sandbox.network);
  }

  getCwd(): string {
    return path.join(this.#workspace.root, this.#turn.cwd);
  }

  createPermissionsMessage(): HistoryItem {
    const { task, config } = this.#options;
    return createPermissionsMessage(this.#turn.mode, { ...task.sandbox, network: [...this.#hosts] }, config.policy);
  }

  /** Allows connections to a host that the agent requested. */
  allowHost(host: string): void {
    this.#workspace.allowHost(host);
    this.#hosts.add(host);
  }

  /** Builds the start of the first request. Only its last message differs between tasks with the same settings. */
  async createOpeningMessages(tools: Tool[]): Promise<HistoryItem[]> {
    const { task, config, secrets } = this.#options;
    const { checkout, hiddenCredentials } = this.#workspace.config;
    const hiddenFiles = hiddenCredentials.map((file) => path.relative(checkout.root, file));
    const fields = {
      workspace: this.#turn.cwd && this.#workspace.root,
      date: new Date().toISOString().slice(0, 10),
      branch: checkout.branch,
      files: describeLayout(checkout.files, this.#turn.cwd),
      hidden_files: hiddenFiles.slice(0, MAX_LISTED_HIDDEN_FILES).join(", "),
      setup_done: task.setup.run.join("\n"),
      checks: task.checks.join("\n"),
      change_rules: describeRules(task),
      artifacts: describeArtifacts(task),
      time_limits: `${formatSeconds(task.limits.timeMs)} for the task, ${formatSeconds(task.limits.commandTimeMs)} for a command`,
    };
    const maskedFields = Object.entries(fields).map(([name, text]) => [name, text && secrets.mask(text)]);
    return [
      this.createPermissionsMessage(),
      ...(task.instructions ? [createMessage("developer", secrets.mask(task.instructions))] : []),
      ...[...new Set(tools.flatMap(({ instructions }) => instructions ?? []))].map((text) =>
        createMessage("user", text),
      ),
      ...(await this.#readNewInstructions(config.context.agentsMd)),
      createEnvironmentMessage(this.getCwd(), Object.fromEntries(maskedFields)),
    ];
  }

  /** Applies the mode and `cwd` of `turn`, and appends any resulting changes to `history`. */
  async enterTurn(turn: Turn, history: History): Promise<void> {
    const { task, config } = this.#options;
    const hasCwdChanged = turn.cwd !== this.#turn.cwd;
    this.#turn = turn;
    await this.#workspace.setPermissions(getAgentPermissions(task, config.policy, turn.mode));
    if (turn.cwd) await requireUsableCwd(this.#workspace, turn);
    history.appendIfChanged(this.createPermissionsMessage());
    // The first two lines are the tag and the directory.
    history.appendIfChanged(createEnvironmentMessage(this.getCwd()), 2);
    for (const item of hasCwdChanged ? await this.#readNewInstructions(null) : []) history.append(item);
  }

  /**
   * Returns the project instructions that depend on a prompt, and so are not in the shared prefix: those of
   * `reviewedDirectories`, and the explicit-only skills that `request` names.
   */
  async readPromptInstructions(request: string, reviewedDirectories: string[]): Promise<string> {
    const project = await this.#getProjectInstructions();
    return joinParagraphs(
      await project.describeReviewedDirectories(reviewedDirectories),
      await project.describeInvokedSkills(this.#turn.cwd, request),
    );
  }

  /** Reads the project instructions for the turn's `cwd` that the model has not received yet. */
  async #readNewInstructions(agentsMd: string | null): Promise<HistoryItem[]> {
    const text = await (await this.#getProjectInstructions()).describeWorkingDirectory(this.#turn.cwd, agentsMd);
    return text ? [createMessage("user", text)] : [];
  }

  async #getProjectInstructions(): Promise<ProjectInstructions> {
    const { config, secrets, warn } = this.#options;
    const workspace = this.#workspace;
    if (this.#projectInstructions) return this.#projectInstructions;
    const { trusted } = await workspace.start();
    this.#projectInstructions = new ProjectInstructions({
      runScript: workspace.runScript,
      root: trusted ?? workspace.root,
      pathPrefix: trusted ? `${trusted}/` : "",
      context: config.context,
      isCredentialName,
      mask: secrets.mask,
      warn,
    });
    return this.#projectInstructions;
  }
}

async function requireUsableCwd(workspace: Workspace, { cwd, mode }: Turn): Promise<void> {
  const { root, ignoredFolders: ignoredDirectories } = workspace.config.checkout;
  if (mode !== "read-only" && ignoredDirectories.some((directory) => isWithin(toGitPath(cwd), directory))) {
    const hint = "Start in a directory that is not ignored, or run `git init` in this one.";
    throw new TaskTermination(
      "setup_failed",
      `The repository at ${root} ignores ${cwd}, so work there would be lost. ${hint}`,
    );
  }
  const isMissing = (await workspace.runScript("[[ -d $1 ]] || echo missing", { args: [cwd] })).length > 0;
  if (isMissing)
    throw new TaskTermination("setup_failed", `The repository has no directory ${cwd}. Check the task's \`cwd\`.`);
}
