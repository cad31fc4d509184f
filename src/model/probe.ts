import { createSecrets } from "../lib/secrets.ts";
import type { ProviderConfig } from "../task/config/config.ts";
import { TaskTermination } from "../transcript/termination.ts";
import type { ApiCredentials } from "./credentials.ts";
import { createEndpoint, readResponseText } from "./endpoint.ts";
import { RequestError, toTerminalError } from "./errors.ts";

const TIMEOUT_MS = 15_000;

/** Checks the base URL and the API key by listing models, which is free. Secrets in `detail` are masked. */
export async function probeEndpoint(
  provider: ProviderConfig,
  credentials: ApiCredentials,
): Promise<{ ok: boolean; detail: string }> {
  const endpoint = createEndpoint(provider, credentials);
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  try {
    await endpoint.send({ path: "/models", idleTimeoutMs: TIMEOUT_MS, signal, read: readResponseText });
    return { ok: true, detail: `${endpoint.name} is reachable.` };
  } catch (error) {
    if (error instanceof TaskTermination) return { ok: false, detail: error.message };
    const failure =
      error instanceof RequestError ? error : new RequestError("unreachable", `Timed out after ${TIMEOUT_MS} ms`);
    // Some gateways have only /responses, and a restricted key may not list models.
    if ([403, 404, 405].includes(failure.status ?? 0)) {
      return {
        ok: true,
        detail: `${endpoint.name} is reachable, but lists no models (HTTP ${failure.status}), so the path and the key are untested.`,
      };
    }
    const { message } = toTerminalError(failure, endpoint);
    return { ok: false, detail: createSecrets(endpoint.secrets).mask(message) };
  } finally {
    endpoint.close();
  }
}
