// The config schema. As in a task, the field `idleTimeoutMs` is the key `idle_timeout` in the file.
import * as z from "zod";
import { createFileObjectSchema } from "../keys.ts";
import type { TaskSource } from "../referenced-files.ts";
import { LIMITS_SHAPE } from "../schema.ts";
import type { TaskLimits } from "../task.ts";
import * as schemas from "../values.ts";
import { createWorkloadIdentitySchema } from "./workload-identity.ts";

const {
  createIntegerSchema,
  createDollarsSchema,
  createBooleanSchema,
  createListSchema,
  createEnumSchema,
  createTextSchema,
} = schemas;

const OPENAI = { urlVariable: "OPENAI_BASE_URL", url: "https://api.openai.com/v1", keyVariable: "OPENAI_API_KEY" };

/** The default base URL and API key variable of each protocol. */
export const APIS = {
  responses: OPENAI,
  chat: OPENAI,
  anthropic: {
    urlVariable: "ANTHROPIC_BASE_URL",
    url: "https://api.anthropic.com/v1",
    keyVariable: "ANTHROPIC_API_KEY",
  },
};

export const API_NAMES = Object.keys(APIS) as (keyof typeof APIS)[];

const providerSchema = createFileObjectSchema({
  api: createEnumSchema(API_NAMES).default("responses").describe("The protocol. Default: responses."),
  baseUrl: schemas
    .createUrlSchema()
    .optional()
    .describe("Default: OPENAI_BASE_URL, else OpenAI's; likewise for Anthropic."),
  apiKeyEnv: schemas
    .createVariableNameSchema()
    .optional()
    .describe("The environment variable with the API key. Default: OPENAI_API_KEY or ANTHROPIC_API_KEY."),
  workloadIdentity: z
    .lazy(createWorkloadIdentitySchema)
    .nullable()
    .default(null)
    .describe("If there is no API key, the Action exchanges the job's OIDC token with these ids."),
  dialect: createEnumSchema(["openai", "portable"]).optional().describe("Default: openai for OpenAI and Azure hosts."),
  idleTimeoutMs: schemas
    .createDurationSchema()
    .prefault("5m")
    .describe("Timeout between chunks of a response. Default: 5m."),
  headers: z
    .lazy(schemas.createHeadersSchema)
    .default({})
    .describe("Additional headers. Values may reference environment variables."),
  query: z
    .record(z.string(), createTextSchema(), "expected names with their values")
    .default({})
    .describe("Additional query parameters."),
});

/** An allowlist for tasks. An omitted key is null, which allows everything. */
const createAllowlistSchema = <Item extends z.ZodType>(createItemSchema: () => Item) =>
  z
    .lazy(() => createListSchema(createItemSchema()))
    .nullable()
    .default(null);

/** The schema of a task's `limits`, without the defaults. */
function createCeilingsSchema(): z.ZodType<Partial<TaskLimits>> {
  const fields = Object.entries(LIMITS_SHAPE).map(([field, limit]) => [
    field,
    z.optional(limit.unwrap()).describe(limit.description ?? ""),
  ]);
  return createFileObjectSchema(Object.fromEntries(fields));
}

const commandsSchema = z.lazy(() => createListSchema(schemas.createCommandSchema())).default([]);

const policySchema = createFileObjectSchema({
  approval: createEnumSchema(["never", "on-request", "untrusted"])
    .default("never")
    .describe("How approvals are answered. Default: never."),
  sandbox: schemas
    .createModeSchema()
    .default("workspace-write")
    .describe("The most permissive mode allowed. Default: workspace-write."),
  /** Null allows every host that a task lists, and denies every `request_network` call. */
  network: createAllowlistSchema(schemas.createHostSchema).describe(
    "The hosts that tasks may list, and the agent may request.",
  ),
  commands: createFileObjectSchema({
    allow: commandsSchema.describe("With approval: untrusted, the only commands that run."),
    deny: commandsSchema.describe("Commands that are refused."),
  })
    .prefault({})
    .describe("Rules for the agent's commands."),
  env: createAllowlistSchema(schemas.createVariableNameSchema).describe(
    "The environment variables that tasks may request.",
  ),
  read: createAllowlistSchema(schemas.createReadablePathSchema).describe(
    "The paths within which tasks may request read access.",
  ),
  services: createAllowlistSchema(schemas.createPortSchema).describe("The host ports that tasks may connect to."),
  mcpServers: createAllowlistSchema(() => createTextSchema("a server name")).describe(
    "The names of the MCP servers that tasks may use.",
  ),
  limits: z
    .lazy(createCeilingsSchema)
    .default({})
    .describe("The highest limits allowed. A ceiling below a default lowers the default."),
});

const createModelSchema = () =>
  createFileObjectSchema({
    provider: createTextSchema("a provider name")
      .exactOptional()
      .describe("Which of `providers` serves it. Default: `provider`."),
    contextWindow: createIntegerSchema(1).exactOptional().describe("Tokens of input and output together."),
    compactAt: createIntegerSchema(1)
      .exactOptional()
      .describe("The context size, in tokens, that triggers compaction."),
    maxOutput: createIntegerSchema(1).exactOptional().describe("The maximum tokens in one response."),
    price: createFileObjectSchema({
      input: createDollarsSchema(),
      cached: createDollarsSchema().exactOptional(),
      write: createDollarsSchema().exactOptional(),
      output: createDollarsSchema(),
    })
      .exactOptional()
      .describe("US dollars per million tokens: input, cached input, cache writes and output."),
    reasoning: createBooleanSchema().exactOptional().describe("Whether it accepts reasoning settings."),
    images: createBooleanSchema().exactOptional().describe("Whether it accepts images."),
    cacheBreakpoints: createBooleanSchema().exactOptional().describe("Whether it accepts explicit cache breakpoints."),
    cacheControl: createBooleanSchema().exactOptional().describe("Whether it accepts Anthropic's cache_control marks."),
  }).refine(({ compactAt = 0, contextWindow = Infinity }) => compactAt < contextWindow, {
    path: ["compact_at"],
    message: "must be below context_window. Lower it",
  });

const contextSchema = createFileObjectSchema(
  {
    baseInstructionsFile: createTextSchema("a path")
      .optional()
      .describe("A file that replaces the bundled base instructions."),
    agentsFile: createTextSchema("a path").optional().describe("A global AGENTS.md, sent ahead of the repository's."),
    fallbackNames: createListSchema(schemas.createPatternSchema(/^[^/]+$/, "a file name, such as CLAUDE.md"))
      .default([])
      .describe("Names to try in a directory that has no AGENTS.md."),
    maxBytes: schemas
      .createSizeSchema()
      .prefault("32KB")
      .describe("The maximum total size of all AGENTS.md files. Default: 32KB."),
  },
  { maxBytes: "max_size" },
);

export const configFileSchema = createFileObjectSchema({
  provider: providerSchema.prefault({}).describe("The model API endpoint. It requires --config, except in the Action."),
  providers: z
    .record(schemas.createServerNameSchema(), providerSchema, "expected names, each with a provider")
    .default({})
    .describe("Additional providers, for the models that name one. It requires --config too."),
  policy: policySchema.prefault({}).describe("A ceiling: a task that requests more is invalid."),
  /** Validated against `taskFileSchema`, but kept unparsed for merging. */
  defaults: z.looseObject({}, "expected task keys").optional(),
  models: z
    .record(z.string(), z.lazy(createModelSchema), "expected model names, each with its settings")
    .default({})
    .describe("Adds to the bundled table of models, or corrects it."),
  context: contextSchema.prefault({}).describe("Instructions sent to the model before the prompt."),
});

export type ParsedConfigFile = z.output<typeof configFileSchema>;
export type Policy = ParsedConfigFile["policy"];
/** The operator's overrides of a model's entry in the bundled catalog. */
export type ModelOverrides = ParsedConfigFile["models"][string];
export interface ProviderConfig extends Required<ParsedConfigFile["provider"]> {
  /** Its key path in the config, such as `providers.claude`. */
  key: string;
}

/** The operator's settings, with defaults applied and referenced files read. */
export interface Config extends Omit<ParsedConfigFile, "provider" | "providers" | "context" | "defaults"> {
  provider: ProviderConfig;
  providers: Record<string, ProviderConfig>;
  context: Omit<ParsedConfigFile["context"], "baseInstructionsFile" | "agentsFile"> & {
    /** The text that replaces the bundled base instructions. */
    baseInstructions: string | null;
    /** The text of the operator's global AGENTS.md. */
    agentsMd: string | null;
  };
  /** The absolute path that was passed with `--config`. */
  explicitFile?: string | undefined;
  /** Default keys for every task. */
  defaults?: ConfigDefaults | undefined;
}

export interface ConfigDefaults extends TaskSource {
  /** Whether any task may inherit the host variables and ports. */
  hasConsent: boolean;
}

export const listProviders = ({ provider, providers }: Config): ProviderConfig[] => [
  provider,
  ...Object.values(providers),
];

/** A task selects only its models. Only the operator's config maps a model to a provider. */
export function getModelProvider(model: string, { provider, providers, models }: Config): ProviderConfig {
  const name = models[model]?.provider;
  return (name && providers[name]) || provider;
}
