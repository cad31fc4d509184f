import fs from "node:fs";
import path from "node:path";
import { expect, test } from "@jest/globals";
import { listStaticHosts } from "../../../src/cli/init/hosts.ts";
import { createPlan } from "../../../src/cli/init/plan.ts";
import type { Files } from "../../support/project.ts";
import { createJobWorkflow, manifest, node, usePlans, VENV } from "./support.ts";

const { createRepository, planSettings } = usePlans();
const pytestLock = '[[package]]\nname = "pytest"\n';
const createPipSetup = (packages: string) => ["python3 -m venv ~/.ci-venv", `${VENV}python -m pip install ${packages}`];

/** Adds a BOM and CRLF line endings to `files`, as a Windows editor does. */
const toWindowsFiles = (files: Files) =>
  Object.fromEntries(
    Object.entries(files).map(([name, content]) => {
      const text = typeof content === "string" ? content : JSON.stringify(content, null, 1);
      return [name, `\ufeff${text.replaceAll("\n", "\r\n")}`];
    }),
  );

test.each<[Files, string[], string[]]>([
  [{ ...node, Makefile: "test:\n" }, ["npm install --no-package-lock"], ["npm test"]],
  [{ "package.json": { scripts: manifest.scripts } }, [], ["npm test"]],
  [{ ...node, "package-lock.json": {} }, ["npm ci"], ["npm test"]],
  [{ ...node, "pnpm-lock.yaml": "" }, ["pnpm install --frozen-lockfile"], ["pnpm test"]],
  [{ ...node, "yarn.lock": "" }, ["yarn install --frozen-lockfile"], ["yarn test"]],
  [{ ...node, "yarn.lock": "__metadata:\n" }, ["yarn install --immutable"], ["yarn test"]],
  [
    { "package.json": { ...manifest, packageManager: "yarn@1.22.0" }, "pnpm-lock.yaml": "", "yarn.lock": "" },
    ["yarn install --frozen-lockfile"],
    ["yarn test"],
  ],
  [{ ...node, "bun.lock": "" }, ["bun install --frozen-lockfile"], ["bun run test"]],
  [{ "package.json": {}, "bun.lockb": "" }, ["bun install --frozen-lockfile"], ["bun test"]],
  [
    { "package.json": { scripts: { test: 'echo "Error: no test specified"' } }, "go.mod": "module a\nrequire b v1\n" },
    ["go mod download"],
    ["go test ./..."],
  ],
  [{ "go.mod": "require b v1\n", "vendor/modules.txt": "" }, [], ["go test ./..."]],
  [{ "package.json": "{", "Cargo.toml": "[workspace]\n" }, ["cargo fetch"], ["cargo test --workspace"]],
  [{ "pom.xml": "", mvnw: "" }, ["./mvnw --batch-mode test || true"], ["./mvnw --offline --batch-mode test"]],
  [
    { "build.gradle.kts": "", gradlew: "" },
    ["./gradlew --no-daemon --continue test || true"],
    ["./gradlew --no-daemon --offline --rerun-tasks test"],
  ],
  [
    { "tests/test_sum.py": "", "requirements.txt": "" },
    createPipSetup("pytest -r requirements.txt"),
    [`${VENV}python -m pytest`],
  ],
  [
    {
      "pyproject.toml": "[project]\n[project.optional-dependencies]\n# test = []\ndev = []\ntests = []\n",
      "tox.ini": "[testenv]\ndeps =\n  freezegun>=1\n  py27: mock\ncommands = pytest\n",
    },
    createPipSetup("pytest 'freezegun>=1' -e '.[tests]'"),
    [`${VENV}python -m pytest`],
  ],
  [
    { "pyproject.toml": "[project]\n[dependency-groups]\ntest = []\n", "uv.lock": pytestLock },
    ["uv sync --inexact --locked --group test"],
    ["uv run --no-sync python -m pytest"],
  ],
  [
    { "pyproject.toml": "[tool.poetry.group.test]\noptional = true\n", "poetry.lock": pytestLock },
    ["poetry install --no-interaction --with test"],
    ["poetry run python -m pytest"],
  ],
  [
    { "pyproject.toml": "[tool.poetry]\n" },
    ["poetry install --no-interaction"],
    ["poetry run python -m unittest discover"],
  ],
  [
    { "CMakeLists.txt": 'option(A_TESTS "Tests" OFF)\n# option(B_TESTS "" OFF)\n', Makefile: "test:\n" },
    ["cmake -S . -B build-checks -DA_TESTS=ON", "echo '*' > build-checks/.gitignore"],
    ["cmake --build build-checks --parallel 4 && ctest --test-dir build-checks --output-on-failure --no-tests=error"],
  ],
  [{ Makefile: "test := 1\n.PHONY: test\nall check: a\n" }, [], ["make check"]],
  [{ ...node, "go.mod": "" }, ["npm install --no-package-lock"], ["npm test", "go test ./..."]],
  [
    {
      "backend/go.mod": "require a v1",
      "web/package.json": manifest,
      "web/package-lock.json": {},
      "examples/a/go.mod": "",
    },
    ["cd backend && go mod download", "cd web && npm ci"],
    ["cd backend && go test ./...", "cd web && npm test"],
  ],
  [
    { "package.json": { workspaces: ["packages/*"] }, "package-lock.json": {}, "packages/a/package.json": manifest },
    ["npm ci"],
    ["cd packages/a && npm test"],
  ],
  [
    { "Cargo.toml": "[workspace]", "a/Cargo.toml": "", "a/Makefile": "test:" },
    ["cargo fetch"],
    ["cargo test --workspace"],
  ],
  [{ Makefile: "all:\n" }, [], []],
])("without CI, %j has the setup %j and the checks %j", (files, setup, checks) => {
  expect(planSettings(files)).toMatchObject({ run: setup, checks });
  expect(planSettings(toWindowsFiles(files))).toMatchObject({ run: setup, checks });
});

/** Returns a project whose dependency `name` has an install script. */
const createLockedPackage = (name: string, keys: object = {}): Files => ({
  "package.json": { ...manifest, ...keys },
  "package-lock.json": { packages: { [`node_modules/${name}`]: { hasInstallScript: true } } },
});

test.each<[Files, string]>([
  [createLockedPackage("esbuild"), "**/package.json"],
  [{ ...node, ...createJobWorkflow("npm install --ignore-scripts", "npm test") }, "**/package.json"],
  [{ "go.mod": "require a v1" }, "**/go.{mod,sum,work,work.sum}"],
  [{ "Cargo.toml": "" }, "**/Cargo.{toml,lock}"],
])("the setup inputs of %j include %s", (files, glob) => {
  expect(planSettings(files).setup?.inputs).toContain(glob);
});

test.each<Files>([
  node,
  createLockedPackage("@prisma/client"),
  createLockedPackage("esbuild", { scripts: { test: "x", prepare: "tsc" } }),
  createLockedPackage("esbuild", { dependencies: { a: "file:a" } }),
  createLockedPackage("esbuild", { overrides: { a: "file:a" } }),
  createLockedPackage("esbuild", { workspaces: ["a"] }),
  { ...createLockedPackage("esbuild"), "setup.py": "" },
  { "pom.xml": "" },
])("%j has no setup inputs, because setup may read source files", (files) => {
  expect(planSettings(files).setup).toMatchObject({ inputs: undefined });
});

const URL = "https://m.example/repository/public/";

test.each<[Files, Files, string]>([
  [
    node,
    { ".npmrc": `; registry=https://old.example\nregistry = ${URL}\n//m.example/:_authToken=abc\n` },
    "npm_config_registry",
  ],
  [{ ...node, "bun.lock": "" }, { ".bunfig.toml": `[install]\nregistry = "${URL}"\n` }, "npm_config_registry"],
  [
    { ...node, "yarn.lock": "__metadata:" },
    { ".yarnrc.yml": `npmRegistryServer: "${URL}"\n` },
    "YARN_NPM_REGISTRY_SERVER",
  ],
  [{ "setup.py": "" }, { ".config/pip/pip.conf": `[global]\nindex-url = ${URL}\n` }, "PIP_INDEX_URL"],
  [
    { "setup.py": "", "uv.lock": "" },
    { ".config/uv/uv.toml": `[[index]]\nurl = "https://b.example"\n[[index]]\nurl = "${URL}"\ndefault = true\n` },
    "UV_DEFAULT_INDEX",
  ],
  [{ ...node, "yarn.lock": "" }, { ".yarnrc": `registry "${URL}"\n` }, "YARN_REGISTRY"],
  [{ "go.mod": "require a v1" }, { ".config/go/env": `GOPROXY=${URL}\n` }, "GOPROXY"],
  [
    { "Cargo.toml": "" },
    { ".cargo/config.toml": `[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "${URL}" # ours\n` },
    "CARGO_MIRROR",
  ],
  [
    { "pom.xml": "" },
    {
      ".m2/settings.xml": `<!-- <mirror><mirrorOf>*</mirrorOf></mirror> -->\n<mirror><mirrorOf>*</mirrorOf>\n<url>${URL}</url></mirror>`,
    },
    "MAVEN_MIRROR",
  ],
])("%j gets the mirror in %j as %s", (files, home, variable) => {
  expect(planSettings(files, toWindowsFiles(home)).setup).toMatchObject({
    env: [`${variable}=${URL}`],
    network: ["m.example"],
  });
});

test.each([
  "https://user:hunter2@m.example/simple",
  "https://hunter2@m.example/simple",
  "https://m.example/simple?key=hunter2",
  "https://m.example/hunter2Xk39dLq0/simple",
])("does not copy the mirror URL %s, which contains a credential", (url) => {
  const mirror = `<mirror><mirrorOf>*</mirrorOf><url>${url}</url></mirror>`;
  const home = { ".pip/pip.conf": `index-url=${url}`, ".m2/settings.xml": mirror };
  const setups = ["setup.py", "pom.xml"].map((name) => planSettings({ [name]: "" }, home).setup);
  expect(setups[0]).toMatchObject({ env: ["PIP_INDEX_URL"], network: ["m.example"] });
  expect(JSON.stringify(setups)).not.toContain("hunter2");
});

test("the project's registry takes precedence over the user's mirror", () => {
  const { setup } = planSettings(
    { ...node, ".npmrc": "registry=https://own.example/\n" },
    { ".npmrc": `registry=${URL}` },
  );
  expect(setup).toMatchObject({ env: undefined, network: ["own.example"] });
});

test("collects lock file hosts, ignoring IP addresses and symlinks out of the repository", () => {
  const urls = [
    "https://Files.example/a.tgz",
    "https://192.0.2.1/a.tgz",
    "https://127.1/a",
    "https://localhost:1/a",
    "file:a",
  ];
  const { cwd } = createRepository({
    ...node,
    "package-lock.json": { packages: urls.map((resolved) => ({ resolved })) },
  });
  fs.symlinkSync(path.join(createRepository({ ".npmrc": `registry=${URL}` }).cwd, ".npmrc"), path.join(cwd, ".npmrc"));
  expect(listStaticHosts(createPlan(cwd, {}), ["*", "b.example"], { HOME: "/nowhere" })).toEqual([
    "files.example",
    "b.example",
  ]);
});
