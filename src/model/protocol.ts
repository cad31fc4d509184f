// The API-specific part of a model client: converts the history into a request, and the reply into items.
// Retries, prices and tiers are common to all protocols, in remote-model.ts.

import type { ProviderConfig } from "../task/config/config.ts";
import type { Usage } from "../transcript/events.ts";
import type { HistoryItem } from "../transcript/items.ts";
import type { ModelTraits } from "./catalog.ts";
import type { HttpRequest } from "./endpoint.ts";
import type { RequestError } from "./errors.ts";
import type { ModelSettings } from "./model.ts";
import type { RequestOmissions } from "./omissions.ts";

/** Called again whenever `traits` or `omissions` change. */
export type ModelProtocol = (input: ProtocolInput) => {
  respond(attempt: RequestAttempt): Promise<ServerReply>;
  /** Defined only if the API supports compaction. */
  compact?(attempt: RequestAttempt): Promise<ServerReply>;
  /** Defined only if the API can read the prompt cache without generating output. */
  refreshCache?(attempt: RequestAttempt): Promise<ServerReply>;
};

export interface ProtocolInput {
  dialect: ProviderConfig["dialect"];
  settings: ModelSettings;
  traits: ModelTraits;
  omissions: RequestOmissions;
  /** Whether the server may require user and assistant messages to alternate. */
  hasStrictOrder: boolean;
}

export interface RequestAttempt {
  history: readonly HistoryItem[];
  /** The request's `service_tier`, or undefined to omit it. */
  tier: string | undefined;
  send<Result>(request: HttpRequest<Result>): Promise<Result>;
  /** Call as model output arrives, with any text. The live display omits a tool call's input. */
  onOutput(text?: string, kind?: "tool_input"): void;
}

/** A reply that was received in full, and so may have been billed even if it is unusable. */
export interface ServerReply {
  items: HistoryItem[];
  usage: Usage | null;
  /** The model and the tier that served it, or "" if not reported. */
  model: string;
  tier: string;
  /** False if the model reports that its turn continues. */
  endsTurn?: boolean;
  /** Set if the reply is unusable. */
  error?: RequestError | undefined;
}

/** Resolves to the HTTP request that `start` would send for `attempt`, without sending it. */
export function captureRequest(
  start: (attempt: RequestAttempt) => Promise<unknown>,
  attempt: RequestAttempt,
): Promise<HttpRequest<unknown>> {
  return new Promise((resolve, reject) => {
    start({ ...attempt, send: (request) => new Promise(() => resolve(request)) }).catch(reject);
  });
}
