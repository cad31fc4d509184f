import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { describe, expect, test } from "@jest/globals";
import { buildCommandEnvironment, buildJavaProxyVariables } from "../../src/sandbox/host/environment.ts";
import { getNpmPrefixVariables } from "../../src/sandbox/host/toolchains.ts";
import { type Project, readText, useProjects, writeFiles } from "../support/project.ts";

const createProject = useProjects();

/** Writes files under the project root. Content starting with `->` is a symlink, and with `#!` an executable. */
function writeLayout({ root }: Project, files: Record<string, string>) {
  for (const [name, content] of Object.entries(files)) {
    const file = path.join(root, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    if (content.startsWith("->")) fs.symlinkSync(path.resolve(root, content.slice(2)), file);
    else fs.writeFileSync(file, content, { mode: content.startsWith("#!") ? 0o755 : 0o644 });
  }
}

/** Returns a script that prints `file`, which is relative to the script's real directory. */
const createScriptReading = (file: string) => `#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/${file}"\n`;

interface CommandOptions {
  onPath?: string[];
  /** Variables, each a path under the project's root. */
  directories?: Record<string, string>;
  task?: object;
}

/** Runs `shell` as the agent's command, and returns its output. */
async function runAgentCommand(
  project: Project,
  shell: string,
  { onPath = [], directories = {}, task = {} }: CommandOptions = {},
) {
  const resolvePath = (name: string) => path.join(project.root, name);
  const variables = Object.fromEntries(
    Object.entries(directories).map(([name, directory]) => [name, resolvePath(directory)]),
  );
  const env = { ...variables, PATH: [...onPath.map(resolvePath), process.env.PATH].join(":") };
  const run = await project.runBatch({ task, env, script: [{ shell }] });
  expect([run.code, run.code && run.stdout]).toEqual([0, 0]);
  return run.requests[1]!.outputs[0]!;
}

const findMatches = (text: string, pattern: RegExp) => text.match(new RegExp(pattern, "g")) ?? [];

describe("toolchains", () => {
  test("run from each installer's directory layout", async () => {
    const project = createProject();
    const layouts: Record<string, { onPath: string; files: Record<string, string> }> = {
      nvm: {
        onPath: "home/.nvm/versions/node/v24/bin",
        files: {
          "home/.nvm/versions/node/v24/bin/nvm-tool": createScriptReading("../lib/x"),
          "home/.nvm/versions/node/v24/lib/x": "ran-nvm",
        },
      },
      shim: {
        onPath: "home/.goenv/shims",
        files: {
          "home/.goenv/.git/HEAD": "",
          "home/.goenv/shims/shim-tool": createScriptReading("../libexec/x"),
          "home/.goenv/libexec/x": "ran-shim",
        },
      },
      asdf: {
        onPath: "home/.asdf/shims",
        files: {
          "home/.asdf/shims/asdf-tool": createScriptReading("../../.tool-versions"),
          "home/.tool-versions": "ran-asdf",
        },
      },
      conda: {
        onPath: "conda/condabin",
        files: { "conda/condabin/conda-tool": createScriptReading("../lib/x"), "conda/lib/x": "ran-conda" },
      },
      pipx: {
        onPath: "pipx_bin",
        files: {
          "pipx_bin/pipx-tool": "->pipx/venvs/tool/bin/tool",
          "pipx/venvs/tool/bin/tool": createScriptReading("../pyvenv.cfg"),
          "pipx/venvs/tool/pyvenv.cfg": "ran-pipx",
        },
      },
      pnpm: {
        onPath: "home/setup-pnpm/node_modules/.bin",
        files: {
          "home/setup-pnpm/node_modules/.bin/pnpm-tool": createScriptReading("../pnpm/x"),
          "home/setup-pnpm/node_modules/pnpm/x": "ran-pnpm",
        },
      },
      chain: {
        onPath: "home/bin",
        files: {
          "home/bin/chain-tool": "->alternatives/tool",
          "alternatives/tool": "->maven/bin/tool",
          maven: "->maven-3.9",
          "maven-3.9/bin/tool": "#!/bin/sh\necho ran-chain\n",
          "maven-3.9/lib/x": "",
        },
      },
      flat: {
        onPath: "home/bin",
        files: { "home/bin/flat-tool": "->zig/zig", "zig/zig": createScriptReading("lib/x"), "zig/lib/x": "ran-flat" },
      },
    };
    for (const { files } of Object.values(layouts)) writeLayout(project, files);
    writeLayout(project, { "home/.local/share/uv/python/3.13/x": "ran-uv", "jdk21/release": "ran-jdk" });
    const tools = Object.keys(layouts).map((name) => `${name}-tool; echo`);
    const output = await runAgentCommand(
      project,
      `${tools.join("; ")}; cat ~/.local/share/uv/python/*/x; echo; cat $JAVA_HOME_21_X64/*`,
      {
        onPath: Object.values(layouts).map(({ onPath }) => onPath),
        directories: { JAVA_HOME_21_X64: "jdk21" },
      },
    );
    expect(findMatches(output, /ran-\w+/)).toEqual([...Object.keys(layouts), "uv", "jdk"].map((name) => `ran-${name}`));
  });

  test("expose no home directory, project or credential", async () => {
    const project = createProject();
    const secrets = [
      ...["home/notes", "home/.local/share/keyrings/login", "other/.ssh/key", "service/notes", "home/.nvm/.npmrc"],
      ...["home/.nvm/versions/node/v18/etc/npmrc", "home/miniconda3/envs/work/conda-meta/state", "brew/var/db/rows"],
      ...["home/.cargo/credentials.toml", "home/.m2/settings.xml", "home/.gradle/gradle.properties"],
    ];
    writeLayout(project, {
      ...Object.fromEntries(secrets.map((file) => [file, "canary\n"])),
      ...Object.fromEntries(
        ["home", "home/.local", "home/.cargo", "other", "service"].map((directory) => [`${directory}/bin/x`, ""]),
      ),
      ...{ "home/lib/x": "", "home/.local/lib/x": "", "other/lib/x": "", "service/lib/x": "", "service/.git/HEAD": "" },
      ...{ "home/.m2/repository/x": "", "home/.gradle/caches/x": "", "home/bin/to-home": "->home", alias: "->home" },
      "home/.sdkman/candidates/maven/current": "->home/.sdkman/candidates/maven/3.9",
      "home/.sdkman/candidates/maven/3.9/conf/settings.xml": "<settings><password>canary</password></settings>",
      "maven/conf/settings.xml": "<settings><!-- <password>example</password> -->kept-mirror</settings>",
      "brew/Cellar/jq/x": "kept-brew\n",
      "go/go.env": "kept-go\n",
      "certificates/company.pem": "kept-certificate\n",
    });
    const directories = {
      MAVEN_HOME: "home/.sdkman/candidates/maven/current",
      ...{ M2_HOME: "maven", GOROOT: "go", HOMEBREW_PREFIX: "brew", SSL_CERT_DIR: "certificates" },
    };
    const onPath = ["home/bin", "home/.local/bin", "home/.cargo/bin", "other/bin", "service/bin", "alias"];
    const output = await runAgentCommand(project, `grep -rhsE 'canary|kept' ${project.root}; cat $MAVEN_HOME/conf/*`, {
      onPath,
      directories,
    });
    expect(output).not.toContain("canary");
    expect(findMatches(output, /kept-\w+/).sort()).toEqual(["kept-brew", "kept-certificate", "kept-go", "kept-mirror"]);
    expect(output).toContain("<settings/>");
  });

  test.each(["auto", "copy"])(
    "accept installs from setup without changing the host (workspace: %s)",
    async (workspace) => {
      const project = createProject();
      writeLayout(project, {
        "python/bin/x": "",
        "python/lib/x": "",
        "python/pip.conf": "canary",
        "home/.local/lib/x": "",
      });
      const formatInstallCommand = (file: string) => `mkdir -p "$(dirname ${file})" && cp /bin/echo ${file}`;
      const task = {
        setup: [
          formatInstallCommand(`${project.root}/python/bin/in-prefix`),
          formatInstallCommand("~/.local/bin/for-user"),
          formatInstallCommand("~/.local/lib/y"),
        ],
        checks: "in-prefix && for-user",
        sandbox: { workspace },
      };
      const output = await runAgentCommand(
        project,
        `in-prefix ran-one; for-user ran-two; cat ${project.root}/python/pip.conf`,
        {
          onPath: ["python/bin"],
          task,
        },
      );
      expect(findMatches(output, /ran-\w+|canary/)).toEqual(["ran-one", "ran-two"]);
      expect(fs.readdirSync(path.join(project.root, "python/bin"))).toEqual(["x"]);
      expect(fs.readdirSync(path.join(project.home, ".local/lib"))).toEqual(["x"]);
    },
  );
});

describe("package caches", () => {
  test("are warm and privately writable, under the home or relocated", async () => {
    const project = createProject();
    const caches = ["home/.npm/_cacache", "home/.cache/pip", "cargo/registry", "gopath/pkg/mod", "pnpm/store"];
    writeFiles(project.root, Object.fromEntries(caches.map((directory) => [`${directory}/package`, "warm\n"])));
    writeLayout(project, { "cargo/credentials.toml": "canary", "cargo/bin/cargo-tool": "#!/bin/sh\necho ran-cargo\n" });
    const commands = caches.map(
      (directory) => `(cd ${project.root}/${directory} && echo more >> package && paste -sd+ package)`,
    );
    const fresh = ["$CARGO_HOME/git", "$GOPATH/pkg/sumdb", "$GOCACHE/00", `${os.userInfo().homedir}/.m2/new`];
    const output = await runAgentCommand(
      project,
      `${commands.join("; ")}; mkdir -p ${fresh.join(" ")} && cargo-tool; cat $CARGO_HOME/credentials.toml`,
      {
        onPath: ["cargo/bin", "pnpm"],
        directories: { CARGO_HOME: "cargo", GOPATH: "gopath", GOCACHE: "not/made/yet", PNPM_HOME: "pnpm" },
      },
    );
    expect(findMatches(output, /warm\+more|ran-cargo|canary/)).toEqual([...caches.map(() => "warm+more"), "ran-cargo"]);
    expect(caches.map((directory) => readText(project.root, directory, "package"))).toEqual(caches.map(() => "warm\n"));
    expect(fs.existsSync(path.join(project.root, "not"))).toBe(false);
  });

  test("use offline mode only when there is no network", async () => {
    const command = 'echo "offline=$CARGO_NET_OFFLINE,$UV_OFFLINE;"';
    expect(await runAgentCommand(createProject(), command)).toContain("offline=true,1;");
    expect(
      await runAgentCommand(createProject(), command, { task: { sandbox: { network: "example.com" } } }),
    ).toContain("offline=,;");
  });
});

test("the proxy's Java options are appended to those that a task inherits", () => {
  const baseEnv = buildCommandEnvironment({ MAVEN_OPTS: "-Xmx2g", GRADLE_OPTS: "-Dtoken=1" }, ["MAVEN_OPTS"]);
  const { MAVEN_OPTS, GRADLE_OPTS } = buildJavaProxyVariables(8080, baseEnv);
  expect(MAVEN_OPTS).toMatch(/^-Xmx2g -Dhttp\.proxyHost=127\.0\.0\.1 -Dhttp\.proxyPort=8080 /);
  expect(MAVEN_OPTS).toContain("-Daether.transport.apache.useSystemProperties=true");
  expect(GRADLE_OPTS).toMatch(/^-Dhttp\.proxyHost=/);
});

test("sets npm_config_prefix only for the system's npm", () => {
  const project = createProject();
  writeLayout(project, { "nvm/bin/npm": "" });
  expect(getNpmPrefixVariables({ HOME: project.home, PATH: `${project.root}/nvm/bin:/usr/bin` })).toEqual({});
  const expected = fs.existsSync("/usr/bin/npm") ? `${project.home}/.local` : undefined;
  expect(
    getNpmPrefixVariables({ HOME: project.home, PATH: `/usr/bin:${project.root}/nvm/bin` }).npm_config_prefix,
  ).toBe(expected);
});

test.each([
  ["home/.local/state/mise", {}],
  ["state/mise", { XDG_STATE_HOME: "state" }],
  ["mise-state", { MISE_STATE_DIR: "mise-state" }],
])("a project that mise trusts in %s is trusted in the sandbox", async (stateDirectory, directories) => {
  const project = createProject();
  writeLayout(project, {
    [`${stateDirectory}/trusted-configs/repo-0123`]: "->repo",
    [`${stateDirectory}/history`]: "private",
  });
  const shell = 'cd "${MISE_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/mise}"; cat trusted-configs/*/a.txt; ls';
  expect(await runAgentCommand(project, shell, { directories })).toBe("Exit code: 0\none\ntrusted-configs\n");
});

test("mise's trust in a checkout extends to the clone of a task with a ref", async () => {
  const project = createProject();
  writeLayout(project, { "home/.local/state/mise/trusted-configs/repo-0123": "->repo" });
  const shell = 'test "$MISE_TRUSTED_CONFIG_PATHS" = "$PWD"';
  expect(await runAgentCommand(project, shell, { task: { ref: "main" } })).toMatch(/^Exit code: 0/);
});
