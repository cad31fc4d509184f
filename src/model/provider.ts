import { type Config, getModelProvider, listProviders, type ProviderConfig } from "../task/config/config.ts";
import { type ApiCredentials, getProviderCredentials } from "./credentials.ts";
import type { ModelProvider } from "./model.ts";
import type { ModelProtocol } from "./protocol.ts";
import { type ModelServer, RemoteModel } from "./remote-model.ts";
import { createResponsesProtocol } from "./responses/protocol.ts";
import { createAuthenticatedEndpoint } from "./workload-identity.ts";

/** The AI SDK is loaded only for a task that uses `chat` or `anthropic`. */
const PROTOCOLS: Record<ProviderConfig["api"], () => Promise<ModelProtocol>> = {
  responses: async () => createResponsesProtocol,
  chat: async () => (await import("./ai-sdk/chat.ts")).createChatProtocol,
  anthropic: async () => (await import("./ai-sdk/anthropic.ts")).createAnthropicProtocol,
};

/**
 * Routes each model's requests to its configured provider. `unattended` means that latency is acceptable.
 * Opens no connection. Throws `InvalidInputError` for an invalid API key or header.
 */
export function createProvider(config: Config, credentials: ApiCredentials, unattended = false): ModelProvider {
  const servers = listProviders(config).map(
    (provider): ModelServer => ({
      provider,
      unattended,
      endpoint: createAuthenticatedEndpoint(provider, getProviderCredentials(provider, config, credentials)),
      loadProtocol: PROTOCOLS[provider.api],
      models: config.models,
      rateLimit: { pausedUntil: 0, replyCount: 0 },
      traitsByModel: new Map(),
      compactionSupport: new Map(),
      modelsWithoutFlex: new Set(),
    }),
  );
  return {
    replayed: false,
    secrets: servers.flatMap(({ endpoint }) => endpoint.secrets),
    open(settings) {
      const server = servers.find(({ provider }) => provider === getModelProvider(settings.model, config));
      if (!server) throw new Error(`The provider of ${settings.model} is not in the config.`);
      return new RemoteModel(server, settings);
    },
    close() {
      for (const { endpoint } of servers) endpoint.close();
    },
  };
}
