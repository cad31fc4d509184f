import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { openCheckouts } from "../../src/batch/checkouts.ts";
import { Git } from "../../src/git/client.ts";
import { getStatuses } from "../support/batches.ts";
import { commitFiles, git, type Project, readText, useProjects, waitUntil, writeFiles } from "../support/project.ts";

const createProject = useProjects();
const { signal } = new AbortController();
const listCheckouts = (project: Project) => fs.readdirSync(path.join(project.home, ".cache/runner/checkouts"));

/** Returns the result of `inspect` on the checkout of a task with this `repo` and `ref`. */
function inspectCheckout<T>(
  project: Project,
  repo: string,
  ref: string | null,
  inspect: (directory: string) => T,
  env = {},
) {
  const task = { id: "job", repo, ref, limits: { timeMs: 60_000 } } as any;
  return openCheckouts({ ...project.env, ...env }, { out: project.out }).runInCheckout(
    { task },
    signal,
    async (directory) => inspect(directory),
  );
}
const readState = (directory: string) => ({
  content: readText(directory, "a.txt"),
  branch: git(directory, "branch", "--show-current"),
});

test("a URL or a local repository is checked out at a branch, a tag, a commit or any other ref", async () => {
  const project = createProject();
  const firstCommit = git(project.repo, "rev-parse", "HEAD");
  git(project.repo, "tag", "-a", "-m", "First", "v1");
  git(project.repo, "checkout", "-q", "--detach");
  git(project.repo, "update-ref", "refs/pull/1/head", commitFiles(project.repo, { "a.txt": "pull\n" }));
  git(project.repo, "checkout", "-q", "-b", "topic/x", "main");
  commitFiles(project.repo, { "a.txt": "topic\n" });
  git(project.repo, "checkout", "-q", "main");
  writeFiles(project.repo, { "a.txt": "uncommitted\n" });

  const refs = ["topic/x", "v1", firstCommit, "refs/pull/1/head"];
  for (const repo of [`file://${project.repo}`, project.repo]) {
    const states = await Promise.all(refs.map((ref) => inspectCheckout(project, repo, ref, readState)));
    expect(states).toEqual([
      { content: "topic\n", branch: "topic/x" },
      { content: "one\n", branch: "" },
      { content: "one\n", branch: "" },
      { content: "pull\n", branch: "" },
    ]);
  }
  expect(await inspectCheckout(project, `file://${project.repo}`, null, readState)).toEqual({
    content: "one\n",
    branch: "main",
  });
  expect(listCheckouts(project)).toEqual([]);
});

test("a later run fetches a rewritten branch despite a killed run's stale files", async () => {
  const project = createProject();
  await inspectCheckout(project, `file://${project.repo}`, null, readState);
  const [cache] = fs.readdirSync(path.join(project.home, ".cache/runner/repositories"));
  writeFiles(project.home, {
    [`.cache/runner/repositories/${cache}/refs/remotes/origin/main.lock`]: "",
    ".cache/runner/checkouts/old/x": "",
  });
  fs.utimesSync(path.join(project.home, ".cache/runner/checkouts/old"), 0, 0);
  writeFiles(project.repo, { "a.txt": "two\n" });
  git(project.repo, "commit", "-qam", "Again", "--amend");
  expect(await inspectCheckout(project, `file://${project.repo}`, null, readState)).toEqual({
    content: "two\n",
    branch: "main",
  });
  expect(listCheckouts(project)).toEqual([]);
});

test("a ref's checkout includes on-disk submodules, and works from a shallow clone's linked worktree", async () => {
  const project = createProject();
  commitFiles(path.join(project.root, "library"), { "lib.txt": "lib\n" });
  git(
    project.repo,
    "-c",
    "protocol.file.allow=always",
    "submodule",
    "add",
    "-q",
    path.join(project.root, "library"),
    "vendor/lib",
  );
  commitFiles(project.repo);
  fs.rmSync(path.join(project.root, "library"), { recursive: true });
  expect(
    await inspectCheckout(project, project.repo, "main", (directory) => readText(directory, "vendor/lib/lib.txt")),
  ).toBe("lib\n");

  git(project.root, "clone", "-q", "--depth=1", `file://${project.repo}`, "shallow");
  git(path.join(project.root, "shallow"), "worktree", "add", "-q", "--detach", "../linked");
  commitFiles(path.join(project.root, "linked"), { "a.txt": "linked\n" });
  expect(await inspectCheckout(project, path.join(project.root, "linked"), "HEAD", readState)).toEqual({
    content: "linked\n",
    branch: "",
  });
});

test.each(["GITHUB_TOKEN", "GH_TOKEN"])("%s is sent only to its GitHub server and is never stored", async (name) => {
  const project = createProject();
  git(project.repo, "update-server-info");
  writeFiles(project.home, { ".gitconfig": "[credential]\nhelper = store\n" });
  const logins: string[] = [];
  const server = http.createServer(({ url, headers }, response) => {
    if (!headers.authorization) return response.writeHead(401, { "www-authenticate": "Basic" }).end();
    logins.push(atob(headers.authorization.slice(6)));
    fs.readFile(path.join(project.repo, url!.split("?")[0]!), (error, bytes) =>
      response.writeHead(error ? 404 : 200).end(bytes),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin = `http://127.0.0.1:${(server.address() as any).port}`;
  try {
    const env = { [name]: "made-up-token" };
    await expect(inspectCheckout(project, `${origin}/.git`, null, readState, env)).rejects.toThrow("prompts disabled");
    expect(logins).toEqual([]);

    const inspect = (directory: string) => readText(directory, ".git/config");
    const config = await inspectCheckout(project, `${origin}/.git`, null, inspect, {
      ...env,
      GITHUB_SERVER_URL: origin,
    });
    expect(new Set(logins)).toEqual(new Set(["x-access-token:made-up-token"]));
    expect(config).toContain(`url = ${origin}/.git`);
    expect(config).not.toContain("made-up-token");
    expect(fs.existsSync(path.join(project.home, ".git-credentials"))).toBe(false);
  } finally {
    server.close().closeAllConnections();
  }
});

test("an unresponsive server terminates the task and its git process at the time limit", async () => {
  const sockets = new Set<net.Socket>();
  const server = net.createServer((socket) => sockets.add(socket.resume().on("close", () => sockets.delete(socket))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const repo = `http://127.0.0.1:${(server.address() as any).port}/x.git`;
    const run = await createProject().runBatch({ task: { repo, limits: { time: "1s" } } });
    expect(run.readResult()).toMatchObject({ reason: "git_error", detail: expect.stringContaining("limits.time") });
    await waitUntil(() => sockets.size === 0);
  } finally {
    for (const socket of sockets) socket.destroy();
    server.close();
  }
});

test("a matrix runs across repositories, and an unavailable repository fails only its own task", async () => {
  const project = createProject();
  for (const name of ["x", "y"]) commitFiles(path.join(project.root, name), { "a.txt": `${name}\n` });
  const run = await project.runBatch({
    tasks: {
      m: {
        prompt: "THREAD-{{ matrix.r }}",
        repo: `file://${project.root}/{{ matrix.r }}`,
        matrix: { r: ["x", "y", "gone"] },
      },
      typo: { prompt: "Work.", ref: "mian" },
    },
    script: [{ shell: "echo more >> a.txt" }],
  });
  expect(run.code).toBe(4);
  expect(getStatuses(run)).toEqual({ "m-x": "passed", "m-y": "passed", "m-gone": "error", typo: "error" });
  expect(run.readPatch("m-y")).toContain(" y\n+more");
  expect(run.readResult("m-y").start.branch).toBe("main");
  expect(run.readResult("typo")).toMatchObject({
    reason: "git_error",
    detail: expect.stringContaining("no such branch"),
  });
  expect(listCheckouts(project)).toEqual([]);
});

test.each([
  ["https://api.github.com", "https://github.com"],
  ["https://api.example.com/api/v3", "https://api.example.com"],
])("with its API at %s, git offers the token to %s", async (GITHUB_API_URL, server) => {
  const project = createProject();
  const env = { ...project.env, GIT_CONFIG_NOSYSTEM: "1", GITHUB_API_URL, GITHUB_TOKEN: "made-up-token" };
  const keys = await new Git(project.repo, { env }).run(["config", "--name-only", "--get-regexp", "^credential.http"]);
  expect(new Set(keys.split("\n"))).toEqual(new Set([`credential.${server}.helper`]));
});
