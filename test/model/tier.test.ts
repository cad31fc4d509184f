import { afterEach, expect, jest, test } from "@jest/globals";
import { RequestError } from "../../src/model/errors.ts";
import { TierSelector } from "../../src/model/tier.ts";
import type { Step } from "../support/model-server.ts";
import {
  type ConnectOptions,
  createBudget,
  createConfig,
  createSettings,
  INITIAL_HISTORY,
  neverAborted,
  useProviders,
} from "./support.ts";

const { connectScripted } = useProviders();
const model = "gpt-6.1-terra";
const unattended = { unattended: true, settings: { model } };
const listTiers = (requests: { body: any }[]) => requests.map(({ body }) => body.service_tier);
afterEach(() => void jest.useRealTimers());

test.each<[ConnectOptions, string | undefined]>([
  [unattended, "flex"],
  [{}, undefined],
  [{ unattended: true }, undefined],
  [{ unattended: true, settings: { model: "gpt-7" } }, undefined],
  [{ unattended: true, settings: { model: "team" } }, undefined],
  [{ settings: { tier: "flex" } }, "default"],
  [{ settings: { tier: "flex", model: "team" } }, "flex"],
  [{ ...unattended, provider: { dialect: "portable" } }, undefined],
  [{ ...unattended, settings: { tier: "standard" } }, "default"],
  [{ settings: { tier: "priority" } }, "priority"],
  [{ settings: { tier: "flex", model }, provider: { dialect: "portable" } }, "flex"],
])("%j requests the tier %s, including for compaction", async (options, tier) => {
  const { requestReply, model, requests } = await connectScripted([], options);
  await requestReply();
  await model.compact(INITIAL_HISTORY, neverAborted);
  expect(listTiers(requests)).toEqual([tier, tier]);
});

test.each<[string, Step[], string]>([
  ["has no capacity", [{ status: 429, code: "resource_unavailable", headers: { "retry-after": "300" } }], "flex"],
  ["reports no capacity in the stream", [{ failed: "flex_unavailable" }], "flex"],
  ["is rate limited twice", [{ status: 429 }, { status: 429 }], "flex"],
  ["times out twice", [{ status: 408 }, { status: 408 }], "flex"],
  ["stalls", [{ fault: "stall" }], "flex"],
  ["is unsupported", [{ status: 400, param: "service_tier" }], "default"],
  ["gets a generic 400", [{ status: 400, message: "The operation is unsupported." }], "default"],
])("when flex %s, the thread stays at the standard tier", async (_, failures, nextThreadTier) => {
  const { requestReply, openModel, requests, events } = await connectScripted(failures, {
    ...unattended,
    provider: { idleTimeoutMs: 500 },
  });
  await requestReply();
  await requestReply();
  await openModel().respond(INITIAL_HISTORY, neverAborted);
  expect(listTiers(requests)).toEqual([...failures.map(() => "flex"), "default", "default", nextThreadTier]);
  expect(events.filter(({ type }) => type === "cache.broken")).toHaveLength(1);
});

test("stays on flex after isolated failures or the rejection of another field", async () => {
  const script = [{ status: 503 }, { outputText: "One." }, { status: 400, param: "include" }, { status: 503 }];
  const { requestReply, requests } = await connectScripted(script, unattended);
  await requestReply();
  await requestReply();
  expect(listTiers(requests)).toEqual(Array(5).fill("flex"));
});

test("a request that fails at both tiers ends the task without disabling flex", async () => {
  const { requestReply, openModel, requests } = await connectScripted([{ status: 400 }, { status: 400 }], unattended);
  await expect(requestReply()).rejects.toMatchObject({ reason: "provider_error" });
  await openModel().respond(INITIAL_HISTORY, neverAborted);
  expect(listTiers(requests)).toEqual(["flex", "default", "flex"]);
});

test("omits service_tier for a gateway that rejects the field", async () => {
  const refusal = { status: 400, message: "Unknown parameter: service_tier" };
  const { requestReply, requests } = await connectScripted([refusal, refusal], unattended);
  await requestReply();
  expect(listTiers(requests)).toEqual(["flex", "default", undefined]);
});

test("falls back to the standard tier when less than half of the time limit remains", async () => {
  let fraction = 0.6;
  const budget = createBudget({ getRemainingTime: () => ({ ms: 600_000, fraction }) });
  const { requestReply, requests } = await connectScripted([], { ...unattended, settings: { budget, model } });
  await requestReply();
  fraction = 0.4;
  await requestReply();
  expect(listTiers(requests)).toEqual(["flex", "default"]);
});

/** Runs attempts on a fake clock. Each reply starts after `waitMs`, and ends ten minutes later. */
function createFlexAttemptRunner() {
  jest.useFakeTimers();
  const options = {
    provider: createConfig("http://127.0.0.1").provider,
    unattended: true,
    modelsWithoutFlex: new Set<string>(),
  };
  const selector = new TierSelector(createSettings(), options, true);
  return (waitMs: number) =>
    selector.runAttempt({ signal: neverAborted, timeoutMultiplier: 1 }, async (tier, signal, markStarted) => {
      jest.advanceTimersByTime(waitMs);
      markStarted();
      jest.advanceTimersByTime(600_000);
      signal.throwIfAborted();
      return tier;
    });
}

test("the two-minute flex timeout applies only to the first output", async () => {
  expect(await createFlexAttemptRunner()(119_000)).toBe("flex");
  await expect(createFlexAttemptRunner()(121_000)).rejects.toEqual(
    new RequestError("stalled", "The reply did not start within 120s"),
  );
});

test("falls back to the standard tier after waiting for 20% of the time limit", async () => {
  const runAttempt = createFlexAttemptRunner();
  const tiers = [];
  for (let step = 0; step < 5; step++) tiers.push(await runAttempt(step < 3 ? 119_000 : 4000));
  expect(tiers).toEqual(["flex", "flex", "flex", "flex", "default"]);
});
