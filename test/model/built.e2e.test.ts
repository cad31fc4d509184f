// Behaviour that needs the built CLI: lazy chunks, a trusted certificate, and replay through the agent loop.
import { once } from "node:events";
import https from "node:https";
import type { AddressInfo } from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { API_KEY, readText, useProjects, writeFiles } from "../support/project.ts";
import {
  createAssistantMessage,
  createCompletedEvent,
  createSelfSignedPem,
  formatSse,
  useProviders,
} from "./support.ts";

const project = useProjects();
const { startServer } = useProviders();

test.each(["directly", "through a proxy"])("connects to a server with a private CA certificate %s", async (route) => {
  const { root, runBatch } = project();
  const pem = createSelfSignedPem();
  writeFiles(root, { "ca.pem": pem });
  const keys: unknown[] = [];
  const secure = https.createServer({ key: pem, cert: pem }, (request, response) => {
    keys.push(request.headers.authorization);
    response.end(formatSse(createCompletedEvent(createAssistantMessage("Hi"))));
  });
  await once(secure.listen(0, "127.0.0.1").unref(), "listening");
  const proxy = await startServer(() => {});
  proxy.server.on("connect", (_, socket) => {
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    secure.emit("connection", socket);
  });

  const host = route === "directly" ? `127.0.0.1:${(secure.address() as AddressInfo).port}` : "model.test";
  const env = { OPENAI_BASE_URL: `https://${host}/v1`, HTTPS_PROXY: proxy.url, NODE_EXTRA_CA_CERTS: `${root}/ca.pem` };
  const run = await runBatch({ env });
  secure.close();
  expect({ code: run.code, message: run.readResult().message, keys }).toEqual({
    code: 0,
    message: "Hi",
    keys: [`Bearer ${API_KEY}`],
  });
});

test("a run with a summary and a second model replays to the same patch, with no key and no request", async () => {
  const { root, runBatch } = project();
  const task = { model: ["small", "gpt-6.2-sol"], checks: "grep -q two a.txt", repair_rounds: 0 };
  const config = { models: { small: { compact_at: 50_000 } } };
  const script = [
    { shell: "echo x > b", tokens: 60_000 },
    { outputText: "Notes." },
    { outputText: "Stuck." },
    { shell: "echo two > a.txt" },
  ];
  const recorded = await runBatch({ task, config, script, modelOptions: { compact: false } });
  const causes = recorded.readEvents().flatMap((event) => (event.type === "context.replaced" ? event.cause : []));
  expect(causes).toEqual(["summary", "model_change"]);

  const replay = {
    args: ["--replay", recorded.out],
    out: path.join(root, "again"),
    env: { OPENAI_API_KEY: undefined },
  };
  const replayed = await runBatch({ task, config, ...replay });
  expect(replayed.readResult()).toMatchObject({ status: "passed", replayed: true, cost: 0, steps: 4 });
  expect([replayed.requests, replayed.readPatch()]).toEqual([[], recorded.readPatch()]);
  expect(readText(replayed.cloneWithPatch(), "a.txt")).toBe("two\n");
});
