// The protocol-independent part of a model client: retries, tier selection, cost, and omission of rejected features.

import { isLoopback } from "../lib/proxy.ts";
import type { Config } from "../task/config/config.ts";
import type { Usage } from "../transcript/events.ts";
import type { HistoryItem } from "../transcript/items.ts";
import { scheduleCacheRefreshes } from "./cache-refresh.ts";
import { getModelTraits, isProprietary, type ModelTraits, resolveServedTraits } from "./catalog.ts";
import { computeReplyCost, estimateUsage } from "./cost.ts";
import { type Endpoint, isNonStreaming } from "./endpoint.ts";
import { RequestError, toTerminalError } from "./errors.ts";
import type { Model, ModelReply, ModelSettings, ReplyCost } from "./model.ts";
import { RequestOmissions } from "./omissions.ts";
import { createTruncationCheck } from "./prompt-truncation.ts";
import { captureRequest, type ModelProtocol, type RequestAttempt, type ServerReply } from "./protocol.ts";
import { shouldCachePrompt } from "./request-fields.ts";
import { type RateLimitState, type RetryOptions, runWithRetries } from "./retry.ts";
import { type TierOptions, TierSelector } from "./tier.ts";
import { normalizeToolCalls } from "./tool-calls.ts";
import { validateReply } from "./validate-reply.ts";

/** One provider's endpoint, and the state that its tasks share. */
export interface ModelServer extends TierOptions {
  endpoint: Endpoint;
  loadProtocol(): Promise<ModelProtocol>;
  models: Config["models"];
  rateLimit: RateLimitState;
  /** Keyed by the requested model name. Set once a reply identifies the model that serves it. */
  traitsByModel: Map<string, ModelTraits>;
  /** Whether server-side compaction works, for each model on which it has been attempted. */
  compactionSupport: Map<string, boolean>;
}

/** Low, because a model-written summary is available as a fallback. */
const MAX_COMPACTION_RETRIES = 2;
/** Compaction is not streamed, so the connection is idle until it completes. */
const COMPACTION_TIMEOUT_MULTIPLIER = 3;
const UNSUPPORTED_ROUTE_STATUSES = [404, 405, 501];
/** The Responses API's minimum. */
const CACHE_REFRESH_OUTPUT_TOKENS = 16;
/** The agent waits for a cache refresh in progress. */
const CACHE_REFRESH_TIMEOUT_MS = 30_000;

interface ModelRequest {
  history: readonly HistoryItem[];
  signal: AbortSignal;
  omissions: RequestOmissions;
  maxRetries?: number;
  /** Applied to the idle timeout and the first-output timeout. */
  timeoutMultiplier?: number;
  send(attempt: RequestAttempt): Promise<ServerReply>;
  /** Throws if the reply cannot be used. */
  parseReply(reply: ServerReply): Pick<ModelReply, "items" | "contextTokens" | "endsTurn">;
}

/** Providers bill a stream that is cancelled or disconnected. An error that the server reports is assumed to be free. */
const isBilledFailure = (error: unknown) =>
  !(error instanceof RequestError) || error.kind === "bad_reply" || error.kind === "stalled";

export class RemoteModel implements Model {
  readonly name: string;
  readonly #server: ModelServer;
  readonly #settings: ModelSettings;
  readonly #omissions: RequestOmissions;
  readonly #tier: TierSelector;
  readonly #hasStrictOrder: boolean;
  #traits: ModelTraits;
  /** The latest attempt, with `Date.now()` at its start. */
  #lastSent: { attempt: RequestAttempt; body: Buffer[]; sentAt: number } | undefined;
  #hasReplied = false;
  #lastUsage: Usage | null = null;
  /** Built from the current `#traits` and `#omissions`. */
  #protocolClient:
    | (ReturnType<ModelProtocol> & { checkTruncation: ReturnType<typeof createTruncationCheck> })
    | undefined;

  constructor(server: ModelServer, settings: ModelSettings) {
    this.name = settings.model;
    this.#server = server;
    this.#settings = settings;
    this.#traits = server.traitsByModel.get(this.name) ?? getModelTraits(this.name, server.models);
    this.#omissions = new RequestOmissions(this.#traits);
    this.#tier = new TierSelector(settings, server, this.#traits.hasFlex);
    // Decided before any reply, since a change would invalidate the cache and Claude's signatures.
    // DeepSeek accepts any order, but rejects an inserted assistant message, which has no reasoning.
    const acceptsAnyOrder =
      isProprietary(this.name) || /deepseek/i.test(this.name) || server.models[this.name]?.cacheControl;
    this.#hasStrictOrder = !acceptsAnyOrder;
    const { api, dialect } = server.provider;
    if (settings.webSearch && (api !== "responses" || dialect !== "openai")) {
      const requiredSettings = "provider.api: responses and provider.dialect: openai";
      settings.emit({
        type: "error",
        message: `The model has no web search: it is a hosted tool, which needs ${requiredSettings}.`,
      });
    }
  }

  get compactAt(): number {
    return this.#traits.compactAt;
  }

  async respond(history: readonly HistoryItem[], signal: AbortSignal): Promise<ModelReply> {
    const getProtocolClient = async () => {
      this.#protocolClient ??= {
        ...(await this.#createProtocolClient(this.#omissions)),
        checkTruncation: createTruncationCheck(this.#settings),
      };
      return this.#protocolClient;
    };
    const request: ModelRequest = {
      history,
      signal,
      omissions: this.#omissions,
      send: async (attempt) => (await getProtocolClient()).respond(attempt),
      parseReply: (reply) => {
        if (this.#server.provider.dialect === "portable") this.#protocolClient?.checkTruncation(history, reply);
        const contextTokens = reply.usage && reply.usage.input_tokens + reply.usage.output_tokens;
        const { items, endsTurn } = validateReply(reply, (contextTokens ?? 0) > this.compactAt);
        return {
          items: normalizeToolCalls(items, history),
          contextTokens: items.length ? contextTokens : null,
          endsTurn,
        };
      },
    };
    return this.#sendWithRetries(request).catch((error) => {
      throw error instanceof RequestError ? toTerminalError(error, this.#server.endpoint, this.name) : error;
    });
  }

  async compact(history: readonly HistoryItem[], signal: AbortSignal): Promise<ModelReply | undefined> {
    const { compactionSupport, provider, endpoint } = this.#server;
    if (compactionSupport.get(this.name) === false) return undefined;
    const omissions = this.#omissions.copy();
    try {
      const reply = await this.#sendWithRetries({
        history,
        signal,
        omissions,
        maxRetries: provider.dialect === "openai" ? MAX_COMPACTION_RETRIES : 0,
        timeoutMultiplier: COMPACTION_TIMEOUT_MULTIPLIER,
        send: async (attempt) => {
          const compaction = await (await this.#createProtocolClient(omissions)).compact?.(attempt);
          // Either the API has no compaction route, or the server is LM Studio, which returns 200 for any path.
          if (!compaction?.items.length)
            throw new RequestError("rejected", "Compaction is not supported", { status: 404 });
          return compaction;
        },
        parseReply: ({ items }) => ({ items, contextTokens: null }),
      });
      compactionSupport.set(this.name, true);
      return reply;
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      if (error.kind === "overflow" || error.kind === "quota") throw toTerminalError(error, endpoint, this.name);
      const isRouteUnsupported = UNSUPPORTED_ROUTE_STATUSES.includes(error.status ?? 0);
      // LiteLLM returns 500 for every non-OpenAI model.
      if (isRouteUnsupported || (error.status === 500 && !compactionSupport.has(this.name)))
        compactionSupport.set(this.name, false);
      const message = `Server-side compaction failed: ${error.describe()} Falling back to a summary.`;
      if (!isRouteUnsupported) this.#settings.emit({ type: "error", message, code: error.kind });
      return undefined;
    }
  }

  keepCacheAlive(signal: AbortSignal): AsyncDisposable | undefined {
    const [lastSent, omissions] = [this.#lastSent, this.#omissions];
    const isCached =
      (this.#traits.cacheControl ?? this.#server.provider.api === "anthropic") &&
      shouldCachePrompt({ settings: this.#settings, omissions });
    // A request with a thinking budget must allow that much output.
    if (!lastSent || !isCached || omissions.has("adaptive thinking")) return undefined;
    return scheduleCacheRefreshes(lastSent.sentAt, () => this.#refreshCache(lastSent.attempt, signal));
  }

  async #refreshCache({ history, tier }: RequestAttempt, taskSignal: AbortSignal): Promise<void> {
    this.#settings.budget.enforce();
    const signal = AbortSignal.any([taskSignal, AbortSignal.timeout(CACHE_REFRESH_TIMEOUT_MS)]);
    const { respond, refreshCache = respond } = await this.#createProtocolClient(
      this.#omissions,
      CACHE_REFRESH_OUTPUT_TOKENS,
    );
    const reply = await refreshCache({
      history,
      tier,
      send: async (request) =>
        (await this.#server.endpoint.send({ ...request, idleTimeoutMs: CACHE_REFRESH_TIMEOUT_MS, signal })).result,
      onOutput() {},
    });
    const replyCost = this.#computeCost(reply, this.#traits, history);
    const { usage, cost, estimate } = replyCost;
    this.#settings.budget.spend(replyCost);
    this.#settings.emit({ type: "cache.refreshed", usage, cost, estimate });
  }

  #computeCost(reply: ServerReply, traits: ModelTraits, history: readonly HistoryItem[]): ReplyCost {
    const { instructions, tools } = this.#settings;
    // A proprietary model on loopback is behind a gateway, and is not free.
    const isLocal = isLoopback(new URL(this.#server.provider.baseUrl)) && ![this.name, reply.model].some(isProprietary);
    return computeReplyCost(this.name, reply, traits, [instructions, tools, history], isLocal);
  }

  /** If `reply` has no usage, it is estimated from `history` and the `output` that was received. */
  #recordUnusableReply(reply: ServerReply, traits: ModelTraits, history: readonly HistoryItem[], output: string): void {
    const { instructions, tools, budget, emit } = this.#settings;
    const received = reply.items.length > 0 ? reply.items : output;
    const usage = reply.usage ?? estimateUsage([instructions, tools, history], received, this.#lastUsage);
    const replyCost = this.#computeCost({ ...reply, usage }, traits, history);
    budget.spend(replyCost);
    const { cost, estimate } = replyCost;
    const message = reply.usage ? "An unusable reply was billed." : "The usage of an interrupted reply is estimated.";
    emit({ type: "error", code: "billed", model: this.name, message, usage, cost, estimate });
  }

  async #createProtocolClient(
    omissions: RequestOmissions,
    maxOutput = this.#traits.maxOutput,
  ): Promise<ReturnType<ModelProtocol>> {
    const { loadProtocol, provider } = this.#server;
    return (await loadProtocol())({
      dialect: provider.dialect,
      settings: this.#settings,
      traits: { ...this.#traits, maxOutput },
      omissions,
      hasStrictOrder: this.#hasStrictOrder,
    });
  }

  #sendWithRetries(request: ModelRequest): Promise<ModelReply> {
    const { signal, maxRetries } = request;
    const adaptToError: RetryOptions["adaptToError"] = async (error, report) => {
      const omittedFeature = !this.#tier.isFlexError(error) && (await this.#omitRejectedFeature(request, error));
      if (!omittedFeature) return this.#tier.handleFailure(error, report);
      report(`Retrying without ${omittedFeature}.`);
      this.#resetProtocolClient(`The server refused ${omittedFeature}.`);
      return true;
    };
    const options = { settings: this.#settings, rateLimit: this.#server.rateLimit, signal, maxRetries, adaptToError };
    return runWithRetries(options, (stallCount) => this.#sendAttempt(request, stallCount));
  }

  /** Omits the first feature that `error` names and that the rejected request contains, and returns its name. */
  async #omitRejectedFeature({ history, omissions, send }: ModelRequest, error: RequestError) {
    const lastSent = this.#lastSent;
    for (;;) {
      const feature = omissions.omitRejectedFeature(error, history);
      if (!feature || !lastSent) return feature;
      this.#protocolClient = undefined;
      const tier = omissions.has("the service tier") ? undefined : lastSent.attempt.tier;
      const { body = [] } = await captureRequest(send, { ...lastSent.attempt, tier });
      if (!Buffer.concat(body).equals(Buffer.concat(lastSent.body))) return feature;
    }
  }

  #resetProtocolClient(cause: string): void {
    this.#protocolClient = undefined;
    this.#settings.emit({ type: "cache.broken", cause });
  }

  async #sendAttempt(request: ModelRequest, stallCount: number): Promise<ModelReply> {
    const { history, omissions, timeoutMultiplier = 1 } = request;
    const { endpoint, provider, models } = this.#server;
    const { onDelta } = this.#settings;
    // The timeout doubles after each stall, so a model that reasons without output eventually succeeds.
    const idleTimeoutMs = provider.idleTimeoutMs * timeoutMultiplier * 2 ** stallCount;
    let requestId: string | null = null;
    let output = "";

    const reply = await this.#tier.runAttempt(
      { signal: request.signal, timeoutMultiplier },
      (tier, signal, markStarted) => {
        let hasStartedInference = false;
        const attempt: RequestAttempt = {
          history: [...history],
          tier: omissions.has("the service tier") ? undefined : tier,
          send: async (httpRequest) => {
            this.#lastSent = { attempt, body: httpRequest.body ?? [], sentAt: Date.now() };
            const read: typeof httpRequest.read = (response) => {
              // A flex request may still be queued when its stream opens.
              hasStartedInference = tier !== "flex" && !isNonStreaming(response);
              return httpRequest.read(response);
            };
            const sent = await endpoint.send({ ...httpRequest, read, idleTimeoutMs, signal });
            requestId = sent.requestId;
            return sent.result;
          },
          onOutput(text = "", kind) {
            markStarted();
            hasStartedInference = true;
            output += text;
            if (text && kind !== "tool_input") onDelta?.(text);
          },
        };
        return request.send(attempt).catch((error) => {
          const interrupted = { items: [], usage: null, model: "", tier: tier ?? "" };
          if (hasStartedInference && isBilledFailure(error))
            this.#recordUnusableReply(interrupted, this.#traits, history, output);
          throw error;
        });
      },
    );

    const traits = await resolveServedTraits(this.name, reply.model, models, provider);
    this.#lastUsage = reply.usage ?? this.#lastUsage;
    try {
      const parsedReply = request.parseReply(reply);
      this.#updateTraits(traits, reply.model);
      return { ...parsedReply, ...this.#computeCost(reply, traits, history), requestId, servedModel: reply.model };
    } catch (error) {
      if (error instanceof RequestError) error.requestId = requestId;
      if (reply.usage || isBilledFailure(reply.error)) this.#recordUnusableReply(reply, traits, history, output);
      throw error;
    }
  }

  /** Uses only the first reply, since a router may report a different model each time. */
  #updateTraits(traits: ModelTraits, servedModel: string): void {
    if (this.#hasReplied) return;
    const { api, dialect } = this.#server.provider;
    const requestTraitKeys =
      dialect === "openai" ? (["reasoning", "cacheBreakpoints"] as const) : (["cacheControl"] as const);
    const changesRequests = api !== "anthropic" && requestTraitKeys.some((key) => traits[key] !== this.#traits[key]);
    this.#hasReplied = true;
    this.#traits = traits;
    this.#server.traitsByModel.set(this.name, traits);
    if (changesRequests)
      this.#resetProtocolClient(`${this.name} resolved to ${servedModel}, which needs different request settings.`);
  }
}
