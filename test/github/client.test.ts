import http from "node:http";
import { text } from "node:stream/consumers";
import { afterEach, expect, jest, test } from "@jest/globals";
import { createGitHubApi, createGitHubAuth, listIfAvailable } from "../../src/github/client.ts";
import { useServers } from "../support/servers.ts";

const { listen } = useServers();
const REPOSITORY = { owner: "o", repo: "r" };
afterEach(() => void jest.restoreAllMocks());

async function connectApi(listener: http.RequestListener) {
  const port = await listen(http.createServer(listener));
  return createGitHubApi({ ...createGitHubAuth({}, "token"), apiUrl: `http://127.0.0.1:${port}` });
}

test("a request pins the REST API version", async () => {
  const api = await connectApi(({ headers }, response) =>
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(headers)),
  );
  expect((await api.rest.repos.get(REPOSITORY)).data).toMatchObject({ "x-github-api-version": "2022-11-28" });
});

test("a job log may stream for longer than the request timeout", async () => {
  const { promise: pendingResponse, resolve } = Promise.withResolvers<http.ServerResponse>();
  const api = await connectApi((_, response) => response.write("first\n", () => resolve(response)));
  const afterOneMinute = new AbortController();
  jest
    .spyOn(AbortSignal, "timeout")
    .mockImplementation((timeoutMs) => (timeoutMs <= 60_000 ? afterOneMinute : new AbortController()).signal);
  const request = { parseSuccessResponseBody: false };
  const { data } = await api.rest.actions.downloadJobLogsForWorkflowRun({ ...REPOSITORY, job_id: 1, request });
  afterOneMinute.abort();
  (await pendingResponse).end("last\n");
  expect(await text(data as ReadableStream)).toBe("first\nlast\n");
});

const sendJson = (response: http.ServerResponse, status: number, body: object) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));

test.each([
  { query: "query { a }", expectedCount: 2 },
  { query: "mutation { a }", expectedCount: 1 },
])("`$query` is sent $expectedCount times if the first response is a 502", async ({ query, expectedCount }) => {
  let requestCount = 0;
  const api = await connectApi((_, response) => sendJson(response, requestCount++ ? 200 : 502, { data: {} }));
  await Promise.allSettled([api.graphql(query)]);
  expect(requestCount).toBe(expectedCount);
});

test.each([
  { status: 403, body: { message: "Resource not accessible by integration" }, expected: "fulfilled" },
  { status: 200, body: { errors: [{ type: "FORBIDDEN" }] }, expected: "fulfilled" },
  { status: 200, body: { errors: [{ extensions: { code: "undefinedField" } }] }, expected: "fulfilled" },
  { status: 200, body: { errors: [{ type: "RATE_LIMITED" }] }, expected: "rejected" },
  { status: 200, body: { errors: [{ message: "Something went wrong" }] }, expected: "rejected" },
  { status: 401, body: { message: "Bad credentials" }, expected: "rejected" },
])("listIfAvailable is $expected after $status $body", async ({ status, body, expected }) => {
  const api = await connectApi((_, response) => sendJson(response, status, body));
  expect(await Promise.allSettled([listIfAvailable(api.graphql("query { a }"))])).toMatchObject([{ status: expected }]);
});
