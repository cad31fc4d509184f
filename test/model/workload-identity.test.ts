import { describe, expect, jest, test } from "@jest/globals";
import { createSecrets } from "../../src/lib/secrets.ts";
import { buildRequestHeaders } from "../../src/model/credentials.ts";
import { TOKEN_SERVICES } from "../../src/model/token-exchange.ts";
import { findWorkloadIdentityError } from "../../src/task/config/workload-identity.ts";
import { waitUntil } from "../support/project.ts";
import { createTokenServices, readAudience, SUBJECT } from "../support/token-services.ts";
import { createConfig, INITIAL_HISTORY, useProviders } from "./support.ts";

const { startServer, connectScripted, connectBackEnds } = useProviders();
const OPENAI_IDS = { identity_provider_id: "idp_1", service_account_id: "svc_1" };
const ANTHROPIC_IDS = { federation_rule_id: "fdrl_1", organization_id: "org-1" };

async function startTokenServices(getResponse?: Parameters<typeof createTokenServices>[0]) {
  const services = createTokenServices(getResponse);
  const { url } = await startServer(services.handleRequest);
  for (const service of Object.values(TOKEN_SERVICES)) jest.replaceProperty(service, "baseUrl", url);
  const identityIssuer = {
    requestToken: async (audience: string) => services.issueIdentityToken(audience),
    maskInJobLog() {},
  };
  return { ...services, options: { apiKey: "", identityIssuer, provider: { workloadIdentity: OPENAI_IDS } } };
}

const listBearerTokens = (requests: any[]) => requests.map(({ headers }) => headers.authorization.slice(7));
const advanceClock = (seconds: number) => {
  const time = Date.now() + seconds * 1000;
  jest.spyOn(Date, "now").mockReturnValue(time);
};

describe("the token exchange", () => {
  test("sends OpenAI's grant, without the provider's headers or query", async () => {
    const { options, exchanges, identityTokens } = await startTokenServices();
    const provider = { ...options.provider, headers: { "x-gateway-key": "private" }, query: { team: "private" } };
    await (await connectScripted([], { ...options, provider })).requestReply();
    expect(exchanges[0]?.body).toEqual({
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
      subject_token: identityTokens[0],
      ...OPENAI_IDS,
    });
    expect(JSON.stringify(exchanges)).not.toContain("private");
    expect(identityTokens.map(readAudience)).toEqual(["https://api.openai.com/v1"]);
  });

  test("sends Anthropic's grant, with the workspace header's value in place of the header", async () => {
    const { options, exchanges, identityTokens, accessTokens } = await startTokenServices();
    const { requestReply, requests } = await connectBackEnds([], {
      ...options,
      settings: { model: "claude-opus-5-5" },
      provider: {
        api: "anthropic",
        workloadIdentity: { ...ANTHROPIC_IDS, audience: "custom" },
        headers: { "Anthropic-Workspace-Id": "wrkspc_1", "anthropic-beta": "other-beta" },
      },
    });
    await requestReply();
    expect(exchanges[0]?.body).toEqual({
      grant_type: "urn:ietf:params:oauth:grant-type:jwt-bearer",
      assertion: identityTokens[0],
      workspace_id: "wrkspc_1",
      ...ANTHROPIC_IDS,
    });
    expect(exchanges[0]?.headers["anthropic-beta"]).toBe("oauth-2025-04-20,oidc-federation-2026-04-01");
    expect(identityTokens.map(readAudience)).toEqual(["custom"]);
    expect(listBearerTokens(requests)).toEqual(accessTokens);
    expect(requests[0].headers["anthropic-beta"]).toContain("oauth-2025-04-20,other-beta");
    expect(requests[0].headers).not.toHaveProperty("anthropic-workspace-id");
  });

  test("is skipped if there is an API key", async () => {
    const { options, identityTokens } = await startTokenServices();
    const { requestReply, requests } = await connectScripted([], { ...options, apiKey: "stored-key" });
    await requestReply();
    expect(listBearerTokens(requests)).toEqual(["stored-key"]);
    expect(identityTokens).toEqual([]);
  });

  test("retries transient failures, each time with a new OIDC token", async () => {
    const responses = [{ status: 503 }, { status: 429 }, { status: 200, body: { access_token: "a\nb" } }];
    const { options, exchanges } = await startTokenServices((_, index) => responses[index] ?? false);
    await (await connectScripted([], options)).requestReply();
    expect(new Set(exchanges.map(({ body }) => body.subject_token)).size).toBe(4);
  });

  test("reports a refusal with the claims and the setting, without the echoed token", async () => {
    const { options, exchanges } = await startTokenServices((body) => ({
      status: 400,
      body: { error: "invalid_grant", error_description: `No mapping matches ${body.subject_token}` },
    }));
    const error = await (await connectScripted([], options)).requestReply().catch((reason) => reason);
    expect(error.reason).toBe("provider_auth");
    expect(error.message).toContain("No mapping matches *** (HTTP 400, invalid_grant)");
    expect(error.message).toMatch(new RegExp(`sub "${SUBJECT}".*provider.workload_identity`));
    expect(exchanges).toHaveLength(1);
  });

  test("reports that GitHub issues no token, after retries", async () => {
    const { options, exchanges } = await startTokenServices();
    const requestToken = jest.fn(() => Promise.reject(new Error("Error Code : 500")));
    const { requestReply } = await connectScripted([], {
      ...options,
      identityIssuer: { requestToken, maskInJobLog() {} },
    });
    await expect(requestReply()).rejects.toThrow("GitHub issued no OIDC token: Error Code : 500");
    expect(requestToken).toHaveBeenCalledTimes(7);
    expect(exchanges).toEqual([]);
  });

  test("does not follow a redirect", async () => {
    const { options, exchanges } = await startTokenServices(() => ({ status: 307, headers: { location: "/other" } }));
    const { requestReply } = await connectScripted([], options);
    await expect(requestReply()).rejects.toMatchObject({ reason: "provider_error" });
    expect(exchanges).toHaveLength(1);
  });

  test("continues for other tasks if the task that started it is cancelled", async () => {
    const controller = new AbortController();
    const { options, exchanges } = await startTokenServices(() => {
      controller.abort("cancelled");
      return false;
    });
    const { openModel, requestReply } = await connectScripted([], options);
    const results = await Promise.allSettled([openModel().respond(INITIAL_HISTORY, controller.signal), requestReply()]);
    expect(results).toMatchObject([{ reason: "cancelled" }, { status: "fulfilled" }]);
    expect(exchanges).toHaveLength(1);
  });
});

describe("the access token", () => {
  test("is refreshed in the background after half of its lifetime", async () => {
    const { options, accessTokens } = await startTokenServices();
    const { requestReply, requests } = await connectScripted([], options);
    await requestReply();
    advanceClock(301);
    await requestReply();
    expect(listBearerTokens(requests)).toEqual([accessTokens[0], accessTokens[0]]);
    await waitUntil(async () => (await requestReply()) && listBearerTokens(requests).at(-1) === accessTokens[1]);
    expect(accessTokens).toHaveLength(2);
  });

  test("is used while refreshes fail, but not near its expiry", async () => {
    const { options } = await startTokenServices((_, index) => index > 0 && { status: 401 });
    const { requestReply, requests } = await connectScripted([], options);
    await requestReply();
    advanceClock(301);
    await requestReply();
    advanceClock(290);
    await expect(requestReply()).rejects.toMatchObject({ reason: "provider_auth" });
    expect(requests).toHaveLength(2);
  });

  test("is replaced by one exchange when concurrent requests get a 401", async () => {
    const { options, accessTokens } = await startTokenServices();
    const { openModel } = await connectScripted(
      ({ headers }) =>
        headers.authorization === `Bearer ${accessTokens[0]}` ? { status: 401 } : { outputText: "Done." },
      options,
    );
    const { signal } = new AbortController();
    await Promise.all(Array.from({ length: 8 }, () => openModel().respond(INITIAL_HISTORY, signal)));
    expect(accessTokens).toHaveLength(2);
  });

  test("is not replaced again after a second 401", async () => {
    const { options } = await startTokenServices();
    const { requestReply, requests } = await connectScripted(() => ({ status: 401 }), options);
    await expect(requestReply()).rejects.toThrow("service account in provider.workload_identity");
    expect(requests).toHaveLength(2);
  });

  test("is masked by secrets that were created before it", async () => {
    const secrets = createSecrets(["stored-secret"]);
    const { options, accessTokens, identityTokens } = await startTokenServices();
    await (await connectScripted([], options)).requestReply();
    expect(secrets.mask(`${accessTokens} ${identityTokens} stored-secret`)).toBe("*** *** ***");
    expect(secrets.maxSecretBytes).toBeGreaterThanOrEqual(identityTokens[0]!.length);
  });
});

test.each([
  ["https://api.anthropic.com", "sk-ant-api03-a", { authorization: "Bearer sk-ant-api03-a" }],
  ["https://gateway.test", "sk-ant-api03-a", { "x-api-key": "sk-ant-api03-a" }],
  [
    "https://gateway.test",
    "sk-ant-oat01-a",
    { authorization: "Bearer sk-ant-oat01-a", "anthropic-beta": "oauth-2025-04-20" },
  ],
])("builds the Anthropic headers for %s and %s", (url, apiKey, expected) => {
  const { provider } = createConfig(url, { api: "anthropic" });
  const { headers } = buildRequestHeaders(provider, new URL(url), { apiKey, env: {} });
  expect(headers).toEqual({ "anthropic-version": "2023-06-01", ...expected });
});

test.each([
  ["responses", ANTHROPIC_IDS, "identity_provider_id and service_account_id"],
  ["chat", { ...OPENAI_IDS, workspace_id: "wrkspc_1" }, "otherwise only audience"],
  ["anthropic", { federation_rule_id: "fdrl_1" }, "federation_rule_id and organization_id"],
])("rejects ids that do not fit api: %s", (api, identity, expected) => {
  expect(findWorkloadIdentityError(identity, api)).toContain(expected);
});
