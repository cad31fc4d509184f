// A real sandbox, started from a `SandboxSpec` alone.
import { expect, test } from "@jest/globals";
import type { SandboxPermissions } from "../../src/sandbox/spec.ts";
import { useProjects } from "../support/project.ts";
import { launchTestSandbox } from "./support.ts";

const project = useProjects();

async function readSandboxEnvironment(permissions: Partial<SandboxPermissions>) {
  await using sandbox = await launchTestSandbox(project(), permissions);
  return await sandbox.readEnvironment();
}

test.each(["workspace-write", "danger-full-access"] as const)(
  "NAME=value sets a variable literally, overriding the host's and the runner's values (%s)",
  async (mode) => {
    const set = { CI: "", PAGER: "less", UV_OFFLINE: "0", GIT_CONFIG_SYSTEM: "/dev/null", TEXT: "a=b '$(id)'\n--c" };
    const entries = Object.entries(set).map(([name, value]) => `${name}=${value}`);
    expect(await readSandboxEnvironment({ mode, env: [...entries, "FORWARDED", "CI"] })).toMatchObject({
      ...set,
      FORWARDED: "host",
    });
  },
);

test("an assigned value overrides the proxy's, while Java's options and PATH keep the runner's additions", async () => {
  const env = ["NO_PROXY=db", "MAVEN_OPTS=-Xmx1g", "PATH=/usr/bin:/bin"];
  expect(await readSandboxEnvironment({ network: [], env })).toMatchObject({
    NO_PROXY: "db",
    MAVEN_OPTS: expect.stringMatching(/^-Xmx1g -Dhttp\.proxyHost/),
    PATH: expect.stringMatching(/^\/usr\/bin:\/bin:.*\/io\/bin$/),
  });
});

test("a value with a NUL character is rejected", async () => {
  await expect(readSandboxEnvironment({ env: ["A=b\0c"] })).rejects.toThrow("NUL");
});
