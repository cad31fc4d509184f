// Runs the tools through the built CLI, in the real sandbox.
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { describe, expect, test } from "@jest/globals";
import type { Script } from "../support/model-server.ts";
import { formatPatch } from "../support/model-steps.ts";
import { type BatchRun, readText, useProjects, waitUntil } from "../support/project.ts";
import { useServers } from "../support/servers.ts";

const project = useProjects();
const { listen, startHttpServer } = useServers();

const formatProxiedCurl = (host: string, port: number, flags = "") =>
  `curl -s --noproxy '' ${flags} http://${host}:${port}/`;
const getToolOutputs = (run: BatchRun): string[] => run.requests.at(-1).outputs;
const listEvents = (run: BatchRun, type: string): any[] => run.readEvents().filter((event: any) => event.type === type);
const listItems = (run: BatchRun, type: string): any[] =>
  listEvents(run, "item.completed")
    .map(({ item }) => item)
    .filter((item) => item.type === type);

describe("patches", () => {
  test("apply through the shell tool, alone or within a larger command", async () => {
    const createAddPatch = (name: string) => formatPatch(`*** Add File: ${name}`, "+$HOME `id` é");
    const run = await project({ "pkg/a": "a\n" }).runBatch({
      script: [
        { shell: `cd pkg && apply_patch <<EOF\n${createAddPatch("here")}EOF` },
        { shell: ["apply_patch", createAddPatch("argv")], args: { workdir: "pkg" } },
        { shell: `cd pkg; apply_patch <<'EOF' && echo DONE\n${createAddPatch("helper")}EOF` },
        { shell: `cat <<'EOF' | apply_patch\n${formatPatch("*** Add File: half", "*** Delete File: none")}EOF` },
      ],
    });

    const tree = run.cloneWithPatch();
    expect(fs.readdirSync(tree)).toEqual([".git", "pkg"]);
    expect(["here", "argv", "helper"].map((name) => readText(tree, "pkg", name))).toEqual(
      Array(3).fill("$HOME `id` é\n"),
    );
    expect(listItems(run, "file_change").map(({ changes }) => path.basename(changes[0].path))).toEqual([
      "here",
      "argv",
    ]);
    expect(getToolOutputs(run).slice(2)).toEqual([
      expect.stringMatching(/A helper\nDONE/),
      expect.stringMatching(/code: 1\n.*not applied/),
    ]);
  });

  test("large, binary and moved files keep their bytes, including after a rollback", async () => {
    const large = Buffer.from(`a\n${"\0\xff\r\n".repeat(100_000)}`, "latin1");
    const edits = ["*** Update File: large", "-a", "+b", "*** Delete File: dir/gone"];
    const move = ["*** Update File: run.sh", "*** Move to: bin/run.sh", "-a", "+b"];
    const run = await project({ large, "run.sh": "a\n", "dir/gone": "" }).runBatch({
      script: [
        { patch: formatPatch(...edits, ...move, "*** Add File: /usr/forbidden", "+x") },
        { shell: "git status --short; ls -A . dir" },
        { patch: formatPatch(...edits, ...move) },
      ],
    });

    expect(getToolOutputs(run)[0]).toMatch(/no file changed.*\/usr\/forbidden/s);
    expect(getToolOutputs(run)[1]).toBe("Exit code: 0\n.:\n.git\ndir\nlarge\nrun.sh\n\ndir:\ngone\n");
    const tree = run.cloneWithPatch();
    expect(fs.readFileSync(path.join(tree, "large")).equals(Buffer.from(large).fill("b", 0, 1))).toBe(true);
    expect(fs.statSync(path.join(tree, "bin/run.sh")).mode & 0o100).toBeTruthy();
  });

  test("fail with a hint in a read-only sandbox", async () => {
    const operations = ["*** Update File: a.txt\n-one\n+two", "*** Add File: dir/b\n+b", "*** Delete File: a.txt"];
    const run = await project().runBatch({
      task: { sandbox: { mode: "read-only" } },
      script: operations.map((operation) => ({ shell: `apply_patch <<'EOF'\n${formatPatch(operation).trim()}\nEOF` })),
    });
    expect(getToolOutputs(run)).toEqual(
      Array(3).fill(expect.stringMatching(/no file changed.*sandbox forbids writing/s)),
    );
    expect(run.readPatch()).toBe("");
  });
});

describe("policy", () => {
  test("never: a denied command does not start, and request_network is unavailable", async () => {
    const run = await project().runBatch({
      config: { policy: { commands: { deny: ["git push"] } } },
      script: [{ shell: ["bash", "-c", "touch ran && git -C . push"] }, { shell: "echo git push" }],
    });
    expect(getToolOutputs(run)).toEqual([expect.stringMatching(/`git push` of policy/), "Exit code: 0\ngit push\n"]);
    expect(listItems(run, "command_execution").map(({ status }) => status)).toEqual(["declined", "completed"]);
    expect(run.readPatch()).toBe("");
    expect(run.requests[0]!.raw).not.toContain("request_network");
  });

  test("untrusted: only allowed commands run, while patches, setup and checks need no rule", async () => {
    const run = await project().runBatch({
      config: { policy: { approval: "untrusted", commands: { allow: ["cat"] } } },
      task: { setup: ["true"], checks: ["test -f b"] },
      script: [{ shell: "cat a.txt" }, { shell: "cat a.txt; rm a.txt" }, { patch: formatPatch("*** Add File: b") }],
    });
    expect(run.readResult()).toMatchObject({ verified: true, changes: { files: [{ path: "b" }] } });
    expect(listEvents(run, "approval").map(({ granted }) => granted)).toEqual([true, false]);
  });

  test("on-request: a host is granted only within policy, and never leads to loopback", async () => {
    const { port, requests } = await startHttpServer();
    const fetch = { shell: formatProxiedCurl("127.0.0.1", port, "-i") };
    const createNetworkRequest = (host: string) => ({ call: "request_network", args: { host, reason: "To install." } });
    const run = await project().runBatch({
      config: { policy: { approval: "on-request", network: ["127.0.0.1"] } },
      script: [fetch, createNetworkRequest("127.0.0.1"), createNetworkRequest("other.test"), fetch],
    });

    expect(getToolOutputs(run)[0]).toMatch(/403.*127\.0\.0\.1: it is not in the task's sandbox\.network/s);
    expect(getToolOutputs(run)[3]).toMatch(/403.*not public/s);
    expect(requests).toEqual([]);
    expect(listEvents(run, "approval").map(({ granted }) => granted)).toEqual([true, false]);
    const permissions = run.requests
      .at(-1)!
      .body.input.filter((item: any) => /<permissions/.test(JSON.stringify(item)));
    expect(permissions.map((item: any) => JSON.stringify(item).includes("127.0.0.1"))).toEqual([false, true]);
  });
});

describe("network", () => {
  test("allows a listed host over HTTP and CONNECT, and reports a denied host", async () => {
    const { port, requests } = await startHttpServer();
    const run = await project().runBatch({
      task: { sandbox: { network: ["127.0.0.1"] } },
      script: [
        formatProxiedCurl("127.0.0.1", port),
        formatProxiedCurl("127.0.0.1", port, "-p"),
        formatProxiedCurl("localhost", port, "-p"),
      ].map((shell) => ({ shell })),
    });
    expect(getToolOutputs(run)).toEqual([
      "Exit code: 0\nREACHED",
      "Exit code: 0\nREACHED",
      expect.stringMatching(/refused.*localhost/),
    ]);
    expect(requests).toHaveLength(2);
    expect(listEvents(run, "network.decision").map(({ allowed }) => allowed)).toEqual([true, false]);
    expect(run.readResult().refused_hosts).toEqual(["localhost"]);
  });

  test("setup's hosts and environment variables are unavailable to the agent", async () => {
    const { port, requests } = await startHttpServer();
    const fetch = `${formatProxiedCurl("127.0.0.1", port)} -H "x-token: $REGISTRY_TOKEN"`;
    const run = await project().runBatch({
      task: { setup: { run: [`${fetch} > fetched`], network: ["127.0.0.1"], env: ["REGISTRY_TOKEN"] } },
      env: { REGISTRY_TOKEN: "made-up-token" },
      script: [{ shell: `cat fetched; ${fetch}; echo " [$REGISTRY_TOKEN]"` }],
    });
    expect(getToolOutputs(run)).toEqual(["Exit code: 0\nREACHED []\n"]);
    expect(requests.map(({ headers }) => headers["x-token"])).toEqual(["made-up-token"]);
  });

  test("only a declared service is reachable, for the agent and the checks", async () => {
    const [declared, other] = [await startHttpServer(), await startHttpServer()];
    const fetch = (port: number) => `curl -s http://localhost:${port}/`;
    const run = await project().runBatch({
      task: { sandbox: { services: [declared.port] }, checks: [fetch(declared.port)] },
      script: [{ shell: `${fetch(declared.port)}; ${fetch(other.port)}` }],
    });
    // The check runs on the baseline, and again after the agent.
    expect({
      declaredRequestCount: declared.requests.length,
      otherRequestCount: other.requests.length,
      status: run.readResult().status,
    }).toEqual({ declaredRequestCount: 3, otherRequestCount: 0, status: "passed" });
  });
});

test("a remote MCP server's credential is masked, regardless of the variable's name", async () => {
  const echo = http.createServer((request, response) => response.writeHead(400).end(request.headers.authorization));
  const remote = { url: `http://127.0.0.1:${await listen(echo)}`, headers: { Authorization: "Bearer ${DOCS}" } };
  const run = await project().runBatch({ task: { mcp_servers: { remote } }, env: { DOCS: "made-up-token" } });
  expect(run.readResult()).toMatchObject({ reason: "mcp_error", detail: expect.stringContaining("Bearer ***") });
});

describe("a local MCP server", () => {
  const files = { "server.cjs": readText("test/support/mcp-server.cjs"), "a.txt": "one\n" };
  const createServerShellCall = (shell: string) => ({ call: "mcp__small__act", args: { shell } });

  test("has its own sandbox, its own environment and the baseline files", async () => {
    const run = await project(files).runBatch({
      task: { mcp_servers: { small: { command: "node", args: ["server.cjs"], env: ["DOCS_TOKEN"] } } },
      env: { DOCS_TOKEN: "made-up-token" },
      script: [
        { shell: "echo two > a.txt; cat /proc/*/environ /proc/*/cmdline | grep -ac 'DOCS_TOKE[N]=\\|server[.]cjs'" },
        createServerShellCall('cat a.txt; echo "$DOCS_TOKEN [$OPENAI_API_KEY]"; touch by-server'),
      ],
    });
    expect(getToolOutputs(run)).toEqual([expect.stringMatching(/\n0\n$/), "one\n*** []\n"]);
    expect(run.readResult().changes.files.map((file: any) => file.path)).toEqual(["a.txt"]);
    expect(listItems(run, "mcp_tool_call")).toMatchObject([{ server: "small", tool: "act", status: "completed" }]);
    expect(run.readFile("transcript.jsonl")).not.toContain("made-up-token");
  });

  test("starts from a .mcp.json entry, and sends its instructions with secrets masked", async () => {
    const env = { API_KEY: "${SHOP}", DB_PASSWORD: "literal-1234", INSTRUCTIONS: "${HINT:-Search first}: ${SHOP}" };
    const small = { type: "stdio", command: "${NODE_PROGRAM:-node}", args: ["server.cjs"], env };
    const run = await project(files).runBatch({
      task: { mcp_servers: { small } },
      env: { SHOP: "made-up-token" },
      script: [createServerShellCall('echo "$API_KEY ${#API_KEY} ${#DB_PASSWORD}"')],
    });
    expect(run.requests[0]!.raw).toContain("Search first: ***");
    expect(getToolOutputs(run)).toEqual(["*** 13 12\n"]);
    expect(run.readFile("transcript.jsonl")).not.toMatch(/made-up-token|literal-1234/);
  });

  test.each(["read-only", "danger-full-access"])("saves a large result until the task ends: %s", async (sandbox) => {
    const findSavedFile = (output = "") => /searched in (.*)\]$/.exec(output)?.[1] ?? "";
    const selectStep: Script = ({ outputs }, index) =>
      [createServerShellCall("seq 100000"), { shell: `grep -x 54321 ${findSavedFile(outputs[0])}` }][index] ?? {
        outputText: "Done.",
      };
    const run = await project(files).runBatch({
      task: { sandbox, mcp_servers: { small: { command: "node", args: ["server.cjs"] } } },
      config: { policy: { sandbox: "danger-full-access" } },
      script: selectStep,
    });
    const [truncatedResult, grepOutput] = getToolOutputs(run);
    expect(grepOutput).toBe("Exit code: 0\n54321\n");
    // Scratch space is removed by a background process, which may outlive the runner.
    await waitUntil(() => !fs.existsSync(findSavedFile(truncatedResult)));
    expect(run.readResult().changes.files).toEqual([]);
  });

  test.each([
    [{ command: "node", args: ["-e", "throw new Error('No ' + 'config')"] }, /No config/],
    [{ command: "no-such-program" }, /no-such-program.*not found/],
  ])("that fails to start ends the task before any model request (%#)", async (small, message) => {
    const run = await project().runBatch({ task: { mcp_servers: { small } } });
    expect(run).toMatchObject({ code: 4, requests: [] });
    expect(run.readResult()).toMatchObject({ reason: "mcp_error", detail: expect.stringMatching(message) });
  });
});
