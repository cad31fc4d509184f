import fs from "node:fs";
import path from "node:path";
import type { Env } from "../../lib/env.ts";
import { resolveRealPath } from "../../lib/fs.ts";
import type { JsonObject } from "../../lib/json.ts";
import {
  Diagnostics,
  type ErrorReporter,
  getFileStart,
  getValueAt,
  type KeyPath,
  type ParsedDocument,
  quoteValue,
} from "../diagnostics.ts";
import { filterValidKeys, removeIgnoredKeys } from "../keys.ts";
import { readInputText, resolveReferencedFile } from "../referenced-files.ts";
import { taskFileSchema } from "../schema.ts";
import { createUrlSchema } from "../values.ts";
import { parseDocuments } from "../yaml/read.ts";
import {
  APIS,
  type Config,
  configFileSchema,
  type ParsedConfigFile,
  type Policy,
  type ProviderConfig,
} from "./config.ts";
import { restrictPolicy } from "./restrict-policy.ts";
import { hasTrustRecord } from "./trust.ts";
import { findWorkloadIdentityError } from "./workload-identity.ts";

export const CONFIG_NAMES = ["runner.yaml", "runner.yml"];

export interface ConfigOptions {
  /** The `--config` path. Defaults to `runner.yaml` in `cwd`, whose policy applies even when this is set. */
  file?: string | undefined;
  cwd: string;
  env: Env;
  /** Trusts a `runner.yaml` as if it had been passed with `--config`. The Action reads it from the trusted ref. */
  trusted?: boolean | undefined;
  /** Ignores the `runner.yaml` in `cwd`, which the caller is about to replace. */
  ignoresRepositoryFile?: boolean;
  /** The Action's inputs, which override the file's `provider`. */
  provider?: Partial<Pick<ProviderConfig, "api" | "baseUrl">>;
}

/** Throws one `InvalidInputError` with all the errors in the file. */
export function loadConfig(options: ConfigOptions): Config {
  const diagnostics = new Diagnostics();
  const config = readConfig(options, diagnostics);
  diagnostics.throwIfAny();
  return config;
}

/** Records errors in `diagnostics`, and uses the defaults for invalid keys. */
export function readConfig(options: ConfigOptions, diagnostics: Diagnostics): Config {
  const { file, cwd, env, trusted = false } = options;
  const repositoryFile = options.ignoresRepositoryFile
    ? undefined
    : CONFIG_NAMES.find((candidate) => fs.existsSync(path.join(cwd, candidate)));
  const name = file || repositoryFile;
  const document = (name && readDocument(name, cwd, diagnostics)) || EMPTY_DOCUMENT;
  const origin = {
    directory: path.dirname(path.resolve(cwd, name ?? "runner.yaml")),
    trusted: Boolean(file) || trusted,
  };
  const reportError = diagnostics.createReporter(document);
  const parsedConfig = configFileSchema.parse(
    filterValidKeys(configFileSchema, removeIgnoredKeys(document.data), reportError),
  );
  if (!origin.trusted) rejectOperatorKeys(document.data, parsedConfig.policy, `--config ${name}`, reportError);

  for (const [model, { provider }] of Object.entries(parsedConfig.models)) {
    if (provider === undefined || Object.hasOwn(parsedConfig.providers, provider)) continue;
    reportError(["models", model, "provider"], `unknown provider ${quoteValue(provider)}. Add it under providers.`);
  }

  const defaults = parsedConfig.defaults && { ...origin, ...selectDefaults(document, parsedConfig.defaults) };
  if (defaults) filterValidKeys(taskFileSchema, removeIgnoredKeys(defaults.data), diagnostics.createReporter(defaults));

  function readContextFile(key: string, rawPath: string | undefined): string | null {
    if (!rawPath) return null;
    const readContent = () => readInputText(resolveReferencedFile(rawPath, "text", origin, { cwd }));
    return diagnostics.captureErrors(document.locate(["context", key]), readContent, rawPath) || null;
  }
  const { baseInstructionsFile, agentsFile, ...context } = parsedConfig.context;
  const { api = parsedConfig.provider.api, baseUrl = parsedConfig.provider.baseUrl } = options.provider ?? {};
  const additionalProviders = Object.entries(parsedConfig.providers).map(
    ([providerName, provider]) => [providerName, completeProvider(provider, providerName, env, diagnostics)] as const,
  );
  const mainProvider = completeProvider({ ...parsedConfig.provider, api, baseUrl }, undefined, env, diagnostics);
  for (const provider of [mainProvider, ...additionalProviders.map(([, additionalProvider]) => additionalProvider)]) {
    const message = provider.workloadIdentity && findWorkloadIdentityError(provider.workloadIdentity, provider.api);
    if (message) reportError([...provider.key.split("."), "workload_identity"], message);
  }
  const hasSeparateRepositoryFile =
    file &&
    repositoryFile &&
    resolveRealPath(path.resolve(cwd, file)) !== resolveRealPath(path.resolve(cwd, repositoryFile));
  return {
    ...parsedConfig,
    policy: hasSeparateRepositoryFile
      ? restrictPolicy(parsedConfig.policy, readPolicyCeiling(repositoryFile, cwd, diagnostics))
      : parsedConfig.policy,
    provider: mainProvider,
    providers: Object.fromEntries(additionalProviders),
    context: {
      ...context,
      baseInstructions: readContextFile("base_instructions_file", baseInstructionsFile),
      agentsMd: readContextFile("agents_file", agentsFile),
    },
    explicitFile: file ? path.resolve(cwd, file) : undefined,
    defaults: defaults && {
      ...defaults,
      hasConsent: origin.trusted || hasTrustRecord({ defaults, policy: parsedConfig.policy }, env),
    },
  };
}

/** Returns the `defaults` section of a config's `document` as a document of task keys. */
export const selectDefaults = (document: ParsedDocument, data: JsonObject): ParsedDocument => ({
  data,
  locate: (keyPath: KeyPath) => document.locate(["defaults", ...keyPath]),
  getQuotingHint: (keyPath: KeyPath) => document.getQuotingHint?.(["defaults", ...keyPath]),
});

/** Reads only the `policy` of a config file. A key that the file omits restricts nothing. */
function readPolicyCeiling(name: string, cwd: string, diagnostics: Diagnostics): Policy {
  const document = readDocument(name, cwd, diagnostics) ?? EMPTY_DOCUMENT;
  const data = { policy: removeIgnoredKeys(document.data).policy ?? {} };
  const { policy } = configFileSchema.parse(
    filterValidKeys(configFileSchema, data, diagnostics.createReporter(document)),
  );
  const hasKey = (key: string) => getValueAt(data, ["policy", key]) !== undefined;
  return {
    ...policy,
    approval: hasKey("approval") ? policy.approval : "on-request",
    sandbox: hasKey("sandbox") ? policy.sandbox : "danger-full-access",
  };
}

const EMPTY_DOCUMENT: ParsedDocument = { data: {}, locate: () => ({ source: "runner.yaml" }) };

function readDocument(name: string, cwd: string, diagnostics: Diagnostics): ParsedDocument | undefined {
  const readContent = () => parseDocuments(readInputText(path.resolve(cwd, name)), { name }, diagnostics);
  const [first, second] = diagnostics.captureErrors(getFileStart(name), readContent) ?? [];
  if (second)
    diagnostics.add(second.locate([]), "a config file must contain a single document. Remove the --- above this line.");
  return first;
}

/** A config that was not passed with `--config` may come from an untrusted repository. */
function rejectOperatorKeys(data: JsonObject, policy: Policy, flag: string, reportError: ErrorReporter): void {
  const keys = [
    "provider",
    "providers",
    "defaults.repo",
    "defaults.verify",
    "defaults.matrix",
    "defaults.mcp_servers",
    "defaults.sandbox.read",
  ]
    .map((dottedPath) => dottedPath.split("."))
    .filter((keyPath) => getValueAt(data, keyPath) !== undefined);
  if (policy.sandbox === "danger-full-access") keys.push(["policy", "sandbox"]);
  for (const keyPath of keys) {
    reportError(keyPath, `only an explicitly passed config may set this. If you trust this file, pass ${flag}.`);
  }
}

const OPENAI_HOSTS =
  /(^|\.)(api\.openai\.com|(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure|microsoft)\.(com|us|cn))$/;

/** `name` is undefined for the main provider. */
function completeProvider(
  parsedProvider: ParsedConfigFile["provider"],
  name: string | undefined,
  env: Env,
  diagnostics: Diagnostics,
): ProviderConfig {
  const { urlVariable, url, keyVariable } = APIS[parsedProvider.api];
  const baseUrl = parsedProvider.baseUrl ?? (env[urlVariable]?.trim() || url);
  const issue = createUrlSchema().safeParse(baseUrl).error?.issues[0];
  // A `base_url` from the file is already validated, so the error is in the input or the environment variable.
  if (issue) diagnostics.add({ source: parsedProvider.baseUrl ? "base-url" : urlVariable }, `${issue.message}.`);
  const isOpenAi = !issue && parsedProvider.api !== "anthropic" && OPENAI_HOSTS.test(new URL(baseUrl).hostname);
  // An additional provider with a custom `base_url` must not receive the OpenAI or Anthropic API key.
  const providerKeyVariable = name && parsedProvider.baseUrl && `${name.toUpperCase().replace(/\W/g, "_")}_API_KEY`;
  return {
    ...parsedProvider,
    key: name ? `providers.${name}` : "provider",
    baseUrl,
    apiKeyEnv: parsedProvider.apiKeyEnv ?? (providerKeyVariable || keyVariable),
    dialect: parsedProvider.dialect ?? (isOpenAi ? "openai" : "portable"),
  };
}
