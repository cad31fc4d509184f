import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { Watchdog } from "../../src/sandbox/bubblewrap/watchdog.ts";
import { findHostFiles } from "../../src/sandbox/host/files.ts";
import { createWorkspaceConfig } from "../../src/workspace/config.ts";
import { snapshotCheckout } from "../../src/workspace/snapshot/create-snapshot.ts";
import { SnapshotIsolation } from "../../src/workspace/snapshot/isolation.ts";
import { Workspace } from "../../src/workspace/workspace.ts";
import { CLI, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

test("a workspace reports a checkout change that its commands could have observed, once per path", async () => {
  const { root, repo, env, out } = createProject({ "a.txt": "one\n", "b.txt": "one\n", "dir/c.txt": "one\n" });
  const { signal } = new AbortController();
  const permissions = { mode: "workspace-write" as const, network: null, services: [], env: [] };
  const task = {
    id: "job",
    repo,
    checks: ["true"],
    setup: { run: [] },
    turns: [],
    needs: [],
    sandbox: { read: [], write: [], network: [] },
    limits: { processes: 1000, memoryBytes: 1e9, diskBytes: 1e9 },
  };
  const checkout = await snapshotCheckout(repo, { env, directory: `${root}/snapshot`, out, signal });
  await using cleanup = new AsyncDisposableStack();
  let workspaceCount = 0;
  const workspaceConfig = createWorkspaceConfig(
    {
      ...{ task, env, out, signal, directory: `${root}/task`, bundleDir: path.dirname(CLI), hiddenDirectories: [] },
      checkout,
      isolation: new SnapshotIsolation(checkout, env),
      watchdog: new Watchdog(),
      host: await findHostFiles(env),
      secrets: { longest: 0, mask: (text: string) => text },
    } as any,
    { kind: "overlay", overlays: true, copyReason: undefined },
  );
  async function isChangeObserved(changeCheckout: () => void) {
    const workspace = new Workspace(workspaceConfig, {
      name: `view${workspaceCount++}`,
      fromSetup: "nothing",
      permissions,
    });
    cleanup.defer(() => workspace.stop());
    await workspace.run("true", { cwd: repo, timeoutMs: 60_000, signal });
    changeCheckout();
    return workspace.hasObservedCheckoutChange();
  }
  const saveByRename = () => {
    writeFiles(repo, { draft: "saved\n" });
    fs.renameSync(`${repo}/draft`, `${repo}/a.txt`);
  };
  const createAndRemoveFile = () => {
    writeFiles(repo, { "dir/brief": "" });
    fs.rmSync(`${repo}/dir/brief`);
  };

  expect(await isChangeObserved(() => {})).toBe(false);
  expect(await isChangeObserved(saveByRename)).toBe(true);
  expect(await isChangeObserved(saveByRename)).toBe(false);
  expect(await isChangeObserved(createAndRemoveFile)).toBe(true);
  writeFiles(repo, { "b.txt": "before the view began\n" });
  expect(await isChangeObserved(() => {})).toBe(false);
});
