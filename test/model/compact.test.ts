import { expect, test } from "@jest/globals";
import { ContextOverflowError } from "../../src/model/model.ts";
import { INITIAL_HISTORY, neverAborted, useProviders } from "./support.ts";

const { connectScripted } = useProviders();

test("compact returns the server's items and the cost", async () => {
  const { model, requests } = await connectScripted();
  const reply = await model.compact(INITIAL_HISTORY, neverAborted);
  expect(reply?.items.map((item) => item.type)).toEqual(["message", "message", "compaction"]);
  expect(reply?.cost).toBeCloseTo(0.0004, 9);
  expect(requests[0]!.url).toBe("/v1/responses/compact");
});

test.each([
  { status: 404 },
  { status: 405 },
  { status: 501 },
  { status: 200, body: '{"error":"Unexpected endpoint"}' },
])("the response %j disables compaction for all threads", async (compact) => {
  const { model, openModel, requests, events } = await connectScripted([], { compact });
  expect([
    await model.compact(INITIAL_HISTORY, neverAborted),
    await openModel().compact(INITIAL_HISTORY, neverAborted),
  ]).toEqual([undefined, undefined]);
  expect({ requestCount: requests.length, events }).toEqual({ requestCount: 1, events: [] });
});

test.each([
  [400, 1],
  [503, 3],
])("status %d falls back to a summary after %d requests, without disabling compaction", async (status, count) => {
  const { model, requests, events } = await connectScripted([], { compact: { status } });
  expect(await model.compact(INITIAL_HISTORY, neverAborted)).toBeUndefined();
  expect(events.at(-1).message).toContain("compaction failed");
  await model.compact(INITIAL_HISTORY, neverAborted);
  expect(requests).toHaveLength(2 * count);
});

test("an input too large to compact is an overflow", async () => {
  const { model } = await connectScripted([], { compact: { status: 400, code: "context_length_exceeded" } });
  await expect(model.compact(INITIAL_HISTORY, neverAborted)).rejects.toBeInstanceOf(ContextOverflowError);
});
