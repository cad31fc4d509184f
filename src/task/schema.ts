// The task schema. To add a key, add a field with a default to `createSettingsShape`. That defines the task file key
// (`repairRounds` becomes `repair_rounds`), the `Task` type, the editor schema and the saved task field.
// Rarely used parts are wrapped in `z.lazy`, so that they are not built at start-up.
import path from "node:path";
import * as z from "zod";
import { isGitUrl } from "../git/location.ts";
import { SEVERITIES } from "../transcript/findings.ts";
import { toSafeId } from "./ids.ts";
import { createFileObjectSchema, type ObjectSchemaFactory } from "./keys.ts";
import { listReferencedVariables, removeVariableReferences } from "./mcp-variables.ts";
import { createAllowlistSchema, createLoginsSchema } from "./people.ts";
import * as schemas from "./values.ts";

const {
  createIntegerSchema,
  createDurationSchema,
  createBooleanSchema,
  createListSchema,
  createEnumSchema,
  createSizeSchema,
  createTextSchema,
} = schemas;

const cwdSchema = schemas.createDirectorySchema().describe("The working directory, from the repository's root.");
const modeSchema = schemas.createModeSchema().describe("What commands may write. Default: workspace-write.");
const commandsSchema = createListSchema(schemas.createCommandSchema());
const globsSchema = createListSchema(createTextSchema("a glob"));
const labelsSchema = createListSchema(createTextSchema("a label"));
const assigneesSchema = createLoginsSchema().default([]).describe("Users to assign it to.");
const hostsSchema = createListSchema(schemas.createHostSchema()).describe(
  "Hosts or *.wildcards that may be reached. Default: none.",
);
const envSchema = createListSchema(schemas.createEnvEntrySchema()).describe(
  "NAME passes a host environment variable through. NAME=value sets one.",
);

/** The fields shared by a task file and a `Task`. `createObjectSchema` is `z.object` or `createFileObjectSchema`. */
const createSettingsShape = (createObjectSchema: ObjectSchemaFactory) => ({
  ref: schemas
    .createRefSchema()
    .nullable()
    .default(null)
    .describe("The branch, tag or commit to start from. Default: the current state of the checkout."),
  /** The working directory of setup, checks and MCP servers. "" is the repository root. */
  cwd: cwdSchema.default(""),
  models: createListSchema(createTextSchema("a model name"))
    .refine((names) => names.length > 0, "is empty. Specify a model")
    .default(["gpt-6.2-sol"])
    .describe("A model, or a list: the next model is used when checks still fail."),
  effort: createEnumSchema(["none", "minimal", "low", "medium", "high", "xhigh", "max"])
    .nullable()
    .default(null)
    .describe("Reasoning effort."),
  tier: createEnumSchema(["auto", "flex", "standard", "priority"])
    .default("auto")
    .describe("OpenAI's service tier. Default: auto, which is flex for unattended runs."),
  instructions: z
    .string("expected text")
    .transform((rawText) => rawText.trim() || null)
    .nullable()
    .default(null)
    .describe("Developer instructions, sent ahead of the prompt."),
  context: createListSchema(createEnumSchema(["ci", "tracker"]))
    .default([])
    .describe(
      "Additional context from GitHub: ci is the failed jobs' logs, and tracker is its issues and pull requests.",
    ),
  merge: createEnumSchema(["base"])
    .nullable()
    .default(null)
    .describe("With base, the pull request's base is merged first, and the agent resolves the conflicts."),
  setup: createShorthandSchema(
    "run",
    commandsSchema.describe("Commands, in order."),
    createObjectSchema({
      run: commandsSchema.default([]).describe("Commands, in order."),
      network: hostsSchema.default([]),
      env: envSchema.default([]),
      inputs: globsSchema
        .nullable()
        .default(null)
        .describe("Setup runs again for the checks only if the patch touches these. Default: every file."),
    }),
  )
    .prefault({})
    .describe("Commands that run before the agent. What they change is not in the diff."),
  transform: commandsSchema
    .default([])
    .describe("Commands that run before the agent, with setup's hosts and variables. What they change is in the diff."),
  forEach: z
    .union([schemas.createCommandSchema(), z.lazy(() => createGitHubSourceSchema(createObjectSchema))])
    .nullable()
    .default(null)
    .describe("A command whose lines each become a task, or a search of GitHub. Write {{ item }} for the item."),
  needs: createListSchema(createTextSchema("a task id").transform(toSafeId))
    .default([])
    .describe("Tasks that must pass first. This one starts from their patches."),
  checks: commandsSchema.default([]).describe("Commands that must pass in a fresh workspace with the patch applied."),
  runIf: createEnumSchema(["always", "checks_fail"])
    .default("always")
    .describe("With checks_fail, passing checks end the task immediately."),
  repairRounds: createIntegerSchema(0)
    .default(2)
    .describe("How many times the agent may repair failing checks. Default: 2."),
  attempts: createIntegerSchema(1, 20)
    .default(1)
    .describe("Maximum attempts from the starting tree, until one passes. Default: 1."),
  require: createEnumSchema(["verified", "fail_to_pass"])
    .nullable()
    .default(null)
    .describe("The weakest proof that passes. A weaker one goes back to the agent, and then fails the task."),
  mutations: createIntegerSchema(0)
    .default(6)
    .describe("The most extra check runs to spend on finding changes that no check detects. Default: 6."),
  /** If null, the audit runs when the task publishes a change. */
  audit: z
    .union([createBooleanSchema(), createTextSchema("true, false or a model name")])
    .nullable()
    .default(null)
    .describe(
      "Whether a separate model call audits the patch, or the name of the model for it. Default: on if a change is published or suspicious.",
    ),
  changes: createObjectSchema({
    required: createBooleanSchema().default(false).describe("Fail when nothing changed."),
    /** Null allows every path. */
    allow: globsSchema
      .nullable()
      .default(null)
      .describe("The only paths that may change, as globs from the repository's root."),
    deny: globsSchema.default([]).describe("Paths that must not change, as globs from the repository's root."),
    maxFiles: createIntegerSchema(0).nullable().default(null).describe("How many files may change."),
    tests: createBooleanSchema()
      .default(false)
      .describe("Allow changes to existing tests and to the checks themselves."),
  })
    .prefault({})
    .describe("Rules for the diff."),
  artifacts: globsSchema
    .default([])
    .describe(
      "Files to copy to the output directory, as globs from the repository's root. New ones are not in the diff.",
    ),
  memory: createBooleanSchema().default(false).describe("Let the agent keep notes between the task's runs."),
  review: createOptInSchema("true, false, or the keys base and fail_on", () =>
    createObjectSchema({
      base: schemas.createRefSchema().nullable().default(null).describe("The ref that the change is compared with."),
      failOn: createEnumSchema(SEVERITIES)
        .nullable()
        .default(null)
        .describe("Fail on a finding of this severity or above."),
    }),
  ).describe("Makes the task a read-only review that outputs findings."),
  verify: createOptInSchema("true, false, or the key base", () =>
    createObjectSchema({
      base: schemas.createRefSchema().nullable().default(null).describe("The ref that the change is compared with."),
    }),
  ).describe("Verifies the change since the merge base, with no agent."),
  sandbox: createShorthandSchema(
    "mode",
    modeSchema,
    createObjectSchema({
      /** The mode of setup and checks. Each turn has its own. */
      mode: modeSchema.default("workspace-write"),
      workspace: createEnumSchema(["auto", "copy"])
        .default("auto")
        .describe("With copy, the workspace is a plain copy, not an overlay."),
      network: hostsSchema.default([]),
      services: createListSchema(schemas.createPortSchema())
        .default([])
        .describe("Ports on the host's loopback interface that commands may connect to."),
      env: envSchema.default([]),
      read: createListSchema(schemas.createReadablePathSchema())
        .default([])
        .describe("Additional read-only paths: absolute, or from the repository's root."),
    }),
  )
    .prefault({})
    .describe("What commands can access."),
  webSearch: z
    .union([
      createEnumSchema(["cached", "live"]),
      createBooleanSchema().transform((isEnabled) => isEnabled && ("cached" as const)),
    ])
    .default(false)
    .describe("The provider's web search: true for its cached index, or live."),
  mcpServers: z
    .lazy(() =>
      z.record(
        schemas.createServerNameSchema(),
        createMcpServerSchema(createObjectSchema),
        "expected names, each with a server",
      ),
    )
    .default({})
    .describe("MCP servers, by name."),
  limits: createObjectSchema(LIMITS_SHAPE)
    .prefault({})
    .describe("Budgets. When one is reached, the task stops and its work is saved."),
  publish: createObjectSchema({
    comment: createBooleanSchema().default(true).describe("Comment on the pull request or issue. Default: true."),
    pullRequest: createOptInSchema("true, false, or keys such as branch", () =>
      createObjectSchema({
        branch: schemas.createBranchSchema().optional().describe("The branch to push. Default: runner/<task id>."),
        title: createTextSchema()
          .nullable()
          .default(null)
          .describe("The pull request's title. Default: the agent writes it."),
        body: createTextSchema().nullable().default(null).describe("Its description. Default: the agent writes it."),
        commitMessage: createTextSchema()
          .nullable()
          .default(null)
          .describe("The commit's message. Default: the agent writes it."),
        labels: labelsSchema.default([]).describe("Labels to add."),
        assignees: assigneesSchema,
        reviewers: createListSchema(createTextSchema("a login, or org/team"))
          .default([])
          .describe("Users or teams to request a review from."),
        base: schemas.createBranchSchema().nullable().default(null).describe("The branch to merge into."),
        draft: createBooleanSchema().default(false).describe("Open it as a draft, also when the task did not pass."),
        maxOpen: createIntegerSchema(1)
          .default(10)
          .describe(
            "The most open pull requests across repositories, for all the task's items and cases. Default: 10.",
          ),
        autoMerge: createEnumSchema(["verified", "fail_to_pass"])
          .nullable()
          .default(null)
          .describe("The weakest proof with which to turn on GitHub's auto-merge. Default: off."),
      }),
    ).describe("Open a pull request with the changes."),
    trailers: createListSchema(
      schemas.createPatternSchema(
        /^[A-Za-z\d][A-Za-z\d-]*: +\S.*$/,
        'a quoted git trailer, such as "Signed-off-by: Name <email>"',
      ),
    )
      .default([])
      .describe("Git trailers for every commit. The first Signed-off-by is also the commit's author."),
    push: createBooleanSchema()
      .default(false)
      .describe("Commit the changes to the branch of the pull request that started the run."),
    labels: createShorthandSchema(
      "add",
      labelsSchema.describe("Labels that the agent may add."),
      createObjectSchema({
        add: labelsSchema.default([]).describe("Labels that the agent may add."),
        remove: labelsSchema.default([]).describe("Labels that the agent may remove."),
      }),
    )
      .prefault({})
      .describe("The label changes that the agent may make on the issue or pull request."),
    assignees: createAllowlistSchema({ allowsTeams: false })
      .default([])
      .describe("The users to whom the agent may assign the issue or pull request."),
    mentions: createAllowlistSchema({ allowsTeams: true })
      .default([])
      .describe("The users and teams that the agent's mentions may notify."),
    close: createListSchema(createEnumSchema(["completed", "not_planned", "duplicate"]))
      .default([])
      .describe("The reasons for which the agent may close the issue or pull request."),
    description: createBooleanSchema()
      .default(false)
      .describe("Let the agent write a block in the pull request's description."),
    rerun: createBooleanSchema()
      .default(false)
      .describe("Let the agent rerun the failed jobs of the event's workflow, once."),
    issue: createOptInSchema("true, false, or keys such as title", () =>
      createObjectSchema({
        title: createTextSchema().nullable().default(null).describe("The issue's title. Default: the task's id."),
        labels: labelsSchema.default([]).describe("Labels to add."),
        assignees: assigneesSchema,
      }),
    ).describe("Keep one issue up to date with the agent's report, or with the task's failure."),
    issues: createOptInSchema("true, false, or keys such as max", () =>
      createObjectSchema({
        max: createIntegerSchema(1, 100)
          .default(5)
          .describe("The most issues that one run opens, for all the task's items. Default: 5."),
        labels: labelsSchema.default([]).describe("Labels to add."),
        assignees: assigneesSchema,
      }),
    ).describe("Open one issue for each finding that has never had one."),
  })
    .prefault({})
    .describe("What is published to GitHub."),
});

export const DEFAULT_TASK_COST_LIMIT = 5;

/** `policy.limits` has the same keys. */
export const LIMITS_SHAPE = {
  timeMs: createDurationSchema().prefault("30m").describe("Timeout of the entire task. Default: 30m."),
  steps: createIntegerSchema(1).default(200).describe("Model responses. Default: 200."),
  cost: schemas
    .createDollarsSchema()
    .refine((cost) => cost > 0, "expected more than 0")
    .default(DEFAULT_TASK_COST_LIMIT)
    .describe("US dollars. Default: 5."),
  tokens: createIntegerSchema(1).default(50_000_000).describe("Input and output tokens. Default: 50M."),
  commandTimeMs: createDurationSchema().prefault("10m").describe("Timeout of one command. Default: 10m."),
  processes: createIntegerSchema(1).default(4096).describe("Concurrent processes. Default: 4096."),
  memoryBytes: createSizeSchema()
    .nullable()
    .default(null)
    .describe("Memory of the task's commands. Default: a fraction of the host's."),
  diskBytes: createSizeSchema()
    .nullable()
    .default(null)
    .describe("Disk usage of the task's commands. Default: a fraction of the free space."),
};

function createGitHubSourceSchema(createObjectSchema: ObjectSchemaFactory) {
  const searchSchema = z.string("expected a GitHub search").nullable().default(null);
  return createObjectSchema({
    issues: searchSchema.describe("A search for issues. Default scope: the open issues of the task's repository."),
    pullRequests: searchSchema.describe("A search for pull requests, with the same default scope."),
    repositories: searchSchema.describe("A search for repositories. Default scope: the owner of the task's."),
    alerts: createEnumSchema(["dependabot", "code_scanning"])
      .nullable()
      .default(null)
      .describe("The open security alerts of the task's repository."),
    numbers: z
      .union([z.array(createIntegerSchema(1)), schemas.createCommandSchema()])
      .nullable()
      .default(null)
      .describe("A command that prints the numbers to select from the search. Or a list, with an empty search."),
    max: createIntegerSchema(1).nullable().default(null).describe("The most items that one run works on."),
  }).refine(
    ({ max: _max, numbers: _numbers, ...sources }) =>
      Object.values(sources).filter((source) => source !== null).length === 1,
    "specify exactly one of issues, pull_requests, repositories and alerts",
  );
}

const createMcpServerSchema = (createObjectSchema: ObjectSchemaFactory) =>
  createObjectSchema({
    type: createEnumSchema(["stdio", "http", "streamable-http", "sse"])
      .optional()
      .describe("The transport. Default: stdio with command, and http with url."),
    command: createTextSchema("a program")
      .refine((rawText) => !/^[^/\s]+\s/.test(rawText), "must be a single program. Move its arguments to args")
      .optional()
      .describe("The program of a local server."),
    args: createListSchema(z.string("expected text")).optional().describe("Its arguments."),
    env: z.union([envSchema, createEnvMappingSchema()]).default([]),
    network: hostsSchema.optional(),
    url: z
      .string(schemas.URL_MESSAGE)
      .refine(isUrlTemplate, schemas.URL_MESSAGE)
      .optional()
      .describe("The URL of a remote server."),
    headers: schemas
      .createHeadersSchema(removeVariableReferences)
      .optional()
      .describe("Headers for a remote server. Values may reference environment variables."),
    tools: createListSchema(createTextSchema("a tool name"))
      .nullable()
      .default(null)
      .describe("The tools to offer. Default: all."),
    // `.mcp.json` has milliseconds. A small number is more likely to mean seconds, so it needs a unit.
    timeoutMs: z
      .union([createDurationSchema(), createIntegerSchema(1000, schemas.MAX_DURATION_MS)])
      .prefault("60s")
      .describe("Timeout of start-up and of each call. Progress restarts it. Default: 60s."),
  }).transform(({ type, command, args, network, url, headers, ...shared }, context): LocalOrRemote<typeof shared> => {
    // The policy, masking and the Action's trust rules all read the host variables from `env`.
    const addReferencedVariables = (server: LocalOrRemote<typeof shared>) => ({
      ...server,
      env: [...server.env, ...new Set(listReferencedVariables(server)).difference(new Set(server.env))],
    });
    if (command && !url && !headers && (type ?? "stdio") === "stdio")
      return addReferencedVariables({ ...shared, command, args: args ?? [], network: network ?? [] });
    if (url && !command && !args && !network && type !== "stdio" && !shared.env.some((entry) => entry.includes("=")))
      return addReferencedVariables({ ...shared, url, headers: headers ?? {}, ...(type === "sse" && { type }) });
    context.addIssue(
      "specify either command (with args, env, network and type stdio) or url (with headers, and type http or sse)",
    );
    return z.NEVER;
  });

type LocalOrRemote<Shared> = Shared &
  (
    | { command: string; args: string[]; network: string[] }
    | { url: string; headers: Record<string, string>; type?: "sse" }
  );

/** The form of `env` in `.mcp.json`. Outputs `NAME=value` entries. */
const createEnvMappingSchema = () =>
  z
    .record(
      schemas.createPatternSchema(/^[A-Za-z_]\w*$/, "a variable name"),
      schemas.createPatternSchema(/^[^\0]*$/, "text"),
    )
    .transform((mapping) => Object.entries(mapping).map(([name, value]) => `${name}=${value}`));

/** A URL that references a variable is validated when it is expanded. */
const isUrlTemplate = (url: string) =>
  removeVariableReferences(url) !== url || schemas.createUrlSchema().safeParse(url).success;

/** Also accepts the value of `key` alone, as in `sandbox: read-only` for `sandbox: {mode: read-only}`. */
function createShorthandSchema<Output>(key: string, shortSchema: z.ZodType, objectSchema: z.ZodType<Output>) {
  return z.union([shortSchema.transform((shortValue) => objectSchema.parse({ [key]: shortValue })), objectSchema]);
}

/** Also accepts `true` for an object with all defaults, and `false` for null, which is the default. */
function createOptInSchema<Output>(expected: string, createInnerSchema: () => z.ZodType<Output>) {
  const objectSchema = z.lazy(createInnerSchema);
  const toggleSchema = createBooleanSchema(expected).transform((isEnabled) =>
    isEnabled ? objectSchema.parse({}) : null,
  );
  return z.union([toggleSchema, objectSchema]).nullable().default(null);
}

const promptShape = {
  prompt: createTextSchema().optional().describe("What the agent is to do."),
  promptFile: createTextSchema("a path").optional().describe("A file that contains the prompt, relative to this file."),
  images: createListSchema(createTextSchema("a path"))
    .optional()
    .describe("Images to show with the prompt, relative to this file."),
};

function createTurnSchema() {
  const sandboxSchema = createShorthandSchema(
    "mode",
    modeSchema,
    createFileObjectSchema({ mode: modeSchema.optional() }),
  );
  const objectSchema = createFileObjectSchema({
    ...promptShape,
    cwd: cwdSchema.optional(),
    sandbox: sandboxSchema.optional(),
  });
  return createShorthandSchema("prompt", createTextSchema("a prompt"), objectSchema);
}

/** The task file schema. Loading converts the keys that are not shared settings into the fields of a saved task. */
export const taskFileSchema = createFileObjectSchema(
  {
    name: createTextSchema().optional().describe("The task's id. Default: the file's stem."),
    ...promptShape,
    turns: z
      .lazy(() => createListSchema(createTurnSchema()))
      .optional()
      .describe("Several prompts in one thread. A turn inherits cwd and mode from the previous turn."),
    repo: createTextSchema("a path or a git URL")
      .optional()
      .describe("A path or a git URL. Default: the current repository."),
    outputSchema: z
      .union([createTextSchema("a JSON Schema or a path"), z.looseObject({})])
      .optional()
      .describe("A JSON Schema for the final answer, or its path."),
    matrix: z
      .record(z.string(), z.unknown(), "expected names, each with a list of values")
      .optional()
      .describe("One task for each combination. Write {{ matrix.name }} in any text."),
    ...createSettingsShape(createFileObjectSchema),
  },
  { models: "model" },
);

export type ParsedTaskFile = z.output<typeof taskFileSchema>;

/** The schema of a task stored in a transcript or a queue. */
export const createSavedTaskSchema = (createObjectSchema: ObjectSchemaFactory) =>
  createObjectSchema({
    /** Unique in its batch. */
    id: z.string().refine((id) => id === toSafeId(id), "expected an id that is a valid directory name"),
    turns: z
      .array(
        createObjectSchema({
          /** Empty for a task that has only a transform. */
          prompt: z.string(),
          cwd: cwdSchema.default(""),
          mode: modeSchema,
          /** `data:` URLs, or paths in the repository, which are read through the sandbox. */
          images: z.array(z.union([z.string().startsWith("data:image/"), schemas.createDirectorySchema()])).default([]),
        }),
      )
      .min(1),
    repo: z
      .string()
      .refine((repo) => isGitUrl(repo) || path.isAbsolute(repo), "expected a git URL or an absolute path"),
    outputSchema: z.looseObject({}).nullable().default(null),
    /** For a task generated by `for_each`: the id of the template task, and the item's line. */
    item: z
      .object({
        list: z.string(),
        line: z.string(),
        /** The template's `repo`, if it has a placeholder. */
        repoPattern: z.string().optional(),
        /** For an item from GitHub: the template's `for_each`, `repo`, `ref` and hash. */
        github: z
          .object({
            source: createGitHubSourceSchema(createObjectSchema),
            repo: z.string(),
            ref: z.string().nullable(),
            template: z.string(),
          })
          .optional(),
        /** Set when the item starts. See `readItemState`. */
        revision: z.string().optional(),
      })
      .nullable()
      .default(null),
    /** A `repo` with a placeholder, and its `ref`. The `for_each` command itself runs in the current repository. */
    itemRepo: z.object({ pattern: z.string(), ref: schemas.createRefSchema().nullable() }).optional(),
    /** For a case of a matrix: the task's name as written, which all its cases share. */
    matrixName: z.string().optional(),
    /** Set if other tasks publish this task's patch, with the branches of their pull requests. */
    dependentBranches: z.array(z.string()).optional(),
    /** Set if `limits.cost` was explicitly set to its default value. Any other value is necessarily explicit. */
    isCostTyped: z.literal(true).optional(),
    ...createSettingsShape(createObjectSchema),
  });

/** Adds the default branch, which depends on `id`, and `sandbox.write`, which no file or saved task may set. */
export function completeTask(task: z.output<ReturnType<typeof createSavedTaskSchema>>) {
  const { pullRequest } = task.publish;
  const branch = pullRequest?.branch ?? `runner/${task.id}`;
  /** Absolute host directories that commands write to directly. Set only by `exec --add-dir`. */
  const write: string[] = [];
  return {
    ...task,
    sandbox: { ...task.sandbox, write },
    publish: { ...task.publish, pullRequest: pullRequest && { ...pullRequest, branch } },
  };
}
