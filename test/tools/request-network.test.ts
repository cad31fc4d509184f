import { expect, test } from "@jest/globals";
import { createRequestNetworkTool } from "../../src/tools/request-network.ts";
import { InvalidToolCallError } from "../../src/tools/tool.ts";
import { createToolContext } from "../support/tool-context.ts";

async function requestHost(host: string, network: string[] | null = ["*.example.test"]) {
  const { context, events, items } = createToolContext();
  const allowedHosts: string[] = [];
  const tool = createRequestNetworkTool({ network } as any, (allowedHost) => allowedHosts.push(allowedHost));
  return { output: await tool.call({ host, reason: "To install." }, context), events, items, allowedHosts };
}

test.each(["a.example.test", " A.Example.test:443", "https://a.example.test/path"])("%j is granted", async (host) => {
  expect(await requestHost(host)).toMatchObject({
    allowedHosts: ["a.example.test"],
    events: [{ type: "approval", kind: "network", subject: "a.example.test", granted: true }],
    items: [],
  });
});

test.each([
  ["other.test", undefined],
  ["a.example.test@other.test", undefined],
  ["a.example.test", null],
])("%j is refused under %j", async (host, network) => {
  const { output, ...recorded } = await requestHost(host, network);
  expect(output).toMatch(/Refused.*policy\.network/);
  expect(recorded).toMatchObject({
    allowedHosts: [],
    events: [{ granted: false }],
    items: [{ type: "error", message: output }],
  });
});

test.each(["*.example.test", "", "a b"])("%j is not a host", async (host) => {
  await expect(requestHost(host)).rejects.toThrow(InvalidToolCallError);
});
