import { PassThrough } from "node:stream";
import { expect, test } from "@jest/globals";
import * as fc from "fast-check";
import { readResponse } from "../../src/model/responses/stream.ts";
import { getContentText } from "../../src/transcript/items.ts";
import { createAssistantMessage, createCompletedEvent, formatSse, useProviders } from "./support.ts";

const { connectScripted, connectModel, startServer } = useProviders();
const createDoneEvent = (item: object) => ({ type: "response.output_item.done", item });
const connectWithBody = async (body: string, type = "text/event-stream") =>
  connectModel((await startServer((_, response) => response.writeHead(200, { "content-type": type }).end(body))).url);

test.each([undefined, "no-item-events", "no-final-output", "garble"] as const)(
  "reads the complete reply from one request with the stream defect %s",
  async (streamDefect) => {
    const { requestReply, events } = await connectScripted([
      { calls: [{ outputText: "Looking." }, { shell: "ls" }], fault: streamDefect },
    ]);
    expect((await requestReply()).items.map((item) => item.type)).toEqual(["reasoning", "message", "function_call"]);
    expect(events).toEqual([]);
  },
);

test("passes text deltas to onDelta", async () => {
  const deltas: string[] = [];
  await (
    await connectScripted([{ outputText: "Hello." }], { settings: { onDelta: (text) => deltas.push(text) } })
  ).requestReply();
  expect(deltas).toEqual(["Hello."]);
});

test("parses a stream identically for any chunking and line endings", async () => {
  const chunkSizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });
  const terminators = fc.constantFrom("", "\n", "\n\n", "\n\ndata: [DONE]\n\n");
  const property = fc.property(
    fc.string({ unit: "binary" }),
    chunkSizes,
    terminators,
    fc.boolean(),
    async (text, sizes, terminator, crlf) => {
      const stream = `: ping\n\n${formatSse({ type: "new.event" }, createDoneEvent(createAssistantMessage(text)), createCompletedEvent()).slice(0, -2)}${terminator}`;
      const bytes = Buffer.from(crlf ? stream.replaceAll("\n", "\r\n") : stream);
      const reply: any = Object.assign(new PassThrough(), { headers: {} });
      const reading = readResponse(reply);
      for (let offset = 0, index = 0; offset < bytes.length; index++) {
        const end = offset + sizes[index % sizes.length]!;
        reply.write(bytes.subarray(offset, end));
        offset = end;
      }
      reply.end();
      expect((await reading).output).toEqual([createAssistantMessage(text)]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test("completes a reply at its last event while the connection stays open", async () => {
  const { url } = await startServer((_, response) =>
    response.write(formatSse(createCompletedEvent(createAssistantMessage("Hi")))),
  );
  expect((await connectModel(url).requestReply()).items).toEqual([createAssistantMessage("Hi")]);
});

test("accepts a non-streaming response", async () => {
  const { requestReply } = await connectWithBody(
    JSON.stringify({ output: [createAssistantMessage("Hi")], error: null }),
    "application/json",
  );
  expect(getContentText((await requestReply()).items[0]!.content)).toBe("Hi");
});

test.each([
  [
    "a flat error event",
    formatSse({ type: "error", code: "insufficient_quota", message: "Broke" }),
    /no quota left: Broke/,
  ],
  ["a nested error event", formatSse({ error: { code: 402, message: "Broke" } }), /no quota left: Broke/],
  [
    "a malformed event",
    `${formatSse(createDoneEvent(createAssistantMessage("Next:")))}data: {"type":"resp\n\n${formatSse(createCompletedEvent())}`,
    /malformed/,
  ],
  ["an unfinished item", formatSse({ type: "response.output_item.added" }, createCompletedEvent()), /missing/],
  ["a huge event", `data: ${"x".repeat(17 * 2 ** 20)}`, /exceeds 16 MiB/],
])("%s is an error", async (_, body, message) => {
  await expect((await connectWithBody(body)).requestReply()).rejects.toThrow(message);
});

test("reports an HTML response as a wrong base_url", async () => {
  const { requestReply, events } = await connectWithBody("<html>Sign in</html>", "text/html");
  await expect(requestReply()).rejects.toThrow(/not a Responses API response.*base_url/);
  expect(events).toEqual([]);
});
