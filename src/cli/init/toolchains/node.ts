import { asJsonObject, asString, parseJsonObject } from "../../../lib/json.ts";
import { BUN_MIRROR, NPM_MIRROR, YARN_1_MIRROR, YARN_MIRROR } from "../mirrors.ts";
import { findCaptures, type ProjectFiles, stripComments } from "../project-files.ts";
import { findDeclaredVersion, getVersionInputs, type Language, type PackageRegistry } from "../toolchain.ts";

const LOCK_FILES = {
  pnpm: ["pnpm-lock.yaml"],
  bun: ["bun.lock", "bun.lockb"],
  yarn: ["yarn.lock"],
  npm: ["package-lock.json", "npm-shrinkwrap.json"],
};
type PackageManagerName = keyof typeof LOCK_FILES;
const PACKAGE_MANAGER_NAMES = Object.keys(LOCK_FILES) as PackageManagerName[];

/** The pnpm major version that writes each legacy lock file version. */
const PNPM_BY_LOCK_VERSION: Record<string, string> = { 5: "7", 6: "8" };
const CONFIG_FILES = [".npmrc", ".yarnrc", ".yarnrc.yml"];
const PACKAGE_HOST = /(?:resolved"?:?|tarball:|registry(?:Server)?\s*[=:]?)\s*["']?https:\/\/([\w.-]+)[/:"'\s]/gi;

interface PackageManager extends Pick<PackageRegistry, "probeScript" | "mirror"> {
  install: string;
  installWithoutLock: string;
  /** The command that installs the package manager on a GitHub runner. */
  bootstrapCommand?: string;
}

function getPackageManager(
  name: PackageManagerName,
  version: string | undefined,
  { read }: ProjectFiles,
): PackageManager {
  const probeScript = `${name} config get registry`;
  if (name === "npm") {
    return { install: "npm ci", installWithoutLock: "npm install --no-package-lock", probeScript, mirror: NPM_MIRROR };
  }
  if (name === "pnpm") {
    const format = /^lockfileVersion: \D?(\d+)/.exec(read("pnpm-lock.yaml"))?.[1] ?? "";
    return {
      install: "pnpm install --frozen-lockfile",
      installWithoutLock: "pnpm install --no-lockfile",
      bootstrapCommand: `npm install --global pnpm@${version ?? PNPM_BY_LOCK_VERSION[format] ?? "latest"}`,
      probeScript,
      mirror: NPM_MIRROR,
    };
  }
  if (name === "bun") {
    return {
      install: "bun install --frozen-lockfile",
      installWithoutLock: "bun install --no-save",
      bootstrapCommand: `npm install --global bun@${version ?? "latest"}`,
      probeScript: "echo {} >package.json; bun add --dry-run --no-cache @types/bun >/dev/null",
      mirror: BUN_MIRROR,
    };
  }
  const isClassic = version ? version.startsWith("1.") : !/^__metadata:/m.test(read("yarn.lock"));
  if (isClassic) {
    const install = "yarn install --frozen-lockfile";
    return { install, installWithoutLock: "yarn install --no-lockfile", probeScript, mirror: YARN_1_MIRROR };
  }
  return {
    install: "yarn install --immutable",
    installWithoutLock: "yarn install --no-immutable",
    ...(version && { bootstrapCommand: "npm install --global corepack && corepack install" }),
    // Outside the project, `yarn` may be version 1, which uses a different config key for the registry.
    probeScript: `printenv YARN_NPM_REGISTRY_SERVER || yarn config get npmRegistryServer | grep :// || ${probeScript}`,
    mirror: YARN_MIRROR,
  };
}

/** Scripts that an install runs, which may read any file. */
const LIFECYCLE_SCRIPT = /^(pnpm:devPreinstall|dependencies|(pre|post)?(install|prepare)|prepublish)$/;
const INSTALL_INPUTS = [
  ...["package.json", ...Object.values(LOCK_FILES).flat(), "pnpm-workspace.yaml", "bunfig.toml", "binding.gyp"],
  ...[...CONFIG_FILES, ".pnpmfile.*", ".yarn/**", "*.patch"],
].map((name) => `**/${name}`);

/** Packages whose install script only selects a binary for the platform. */
const BINARY_INSTALLER = /(^|\/)node_modules\/(esbuild|fsevents|unrs-resolver)$/;

/** A dependency's install script may generate code from the project's files, as Prisma's does. */
function mayRunDependencyScripts(
  name: PackageManagerName,
  version: string | undefined,
  { read }: ProjectFiles,
): boolean {
  if (name === "pnpm") {
    const settings = ["package.json", "pnpm-workspace.yaml", ".npmrc"].map(read).join("\n");
    // Since version 10, pnpm runs only the scripts that these settings allow.
    return !(Number.parseInt(version ?? "", 10) >= 10) || /(only|never)-?built|allow-?(all-?)?builds/i.test(settings);
  }
  const packages =
    name === "npm" && parseJsonObject(read("npm-shrinkwrap.json") || read("package-lock.json"))?.packages;
  if (!packages) return true;
  return Object.entries(asJsonObject(packages)).some(
    ([location, entry]) => asJsonObject(entry).hasInstallScript && !BINARY_INSTALLER.test(location),
  );
}

const isWorkspaceRoot = ({ read }: ProjectFiles) =>
  /^packages:/m.test(read("pnpm-workspace.yaml")) || !!parseJsonObject(read("package.json"))?.workspaces;

export const NPM_REGISTRY: PackageRegistry = { probeScript: "npm config get registry", mirror: NPM_MIRROR };

export const node: Language = {
  programPattern: /\b(npm|npx|pnpm|yarn|bunx?|node)\b/,
  installPattern: /\b(npm|pnpm|bun|yarn) (-\S+ ([^\s-]\S* )?)*(ci|i|install|clean-install)( -.*)?$|\byarn( -\S+)*$/m,
  createWorkflowStep: (files, versions) => ({
    uses: "actions/setup-node@v7",
    with: getVersionInputs("node", versions.node, files, [".nvmrc", ".node-version"], "lts/*"),
  }),
  detect(packageFiles, rootFiles) {
    const packageManifest = parseJsonObject(packageFiles.read("package.json"));
    if (!packageManifest) return undefined;
    const hasLockFile = Object.values(LOCK_FILES).flat().some(packageFiles.has);
    const isWorkspaceMember = packageFiles.directory !== "." && !hasLockFile && isWorkspaceRoot(rootFiles);
    const project = isWorkspaceMember ? rootFiles : packageFiles;
    const { has, read } = project;
    const manifest = parseJsonObject(read("package.json")) ?? {};
    const [, declared, version] = /^(\w+)@(\d[\w.-]*)/.exec(asString(manifest.packageManager)) ?? [];
    const lockedManagers = PACKAGE_MANAGER_NAMES.filter((candidate) => LOCK_FILES[candidate].some(has));
    const name = PACKAGE_MANAGER_NAMES.find((candidate) => candidate === declared) ?? lockedManagers[0] ?? "npm";

    const scripts = asJsonObject(packageManifest.scripts);
    const hasScript = (script: string) => !/^$|no test specified/.test(asString(scripts[script]));
    // `bun test` starts bun's built-in test runner, not the `test` script.
    const testCommand = name === "bun" && hasScript("test") ? "bun run test" : `${name} test`;

    const { install, installWithoutLock, bootstrapCommand, probeScript, mirror } = getPackageManager(
      name,
      version,
      project,
    );
    const needsPackages =
      lockedManagers.length > 0 || Object.keys(manifest).some((key) => /dependencies$|^workspaces$/i.test(key));
    const settings = stripComments(CONFIG_FILES.map(read).join("\n"));
    const lockedHosts = findCaptures([...LOCK_FILES[name].map(read), settings].join("\n"), PACKAGE_HOST);
    // The project's registry overrides the user's config, but a mirror variable would override both.
    const hasProjectRegistry = /^(registry|npmRegistryServer)\b/m.test(settings);
    const dependencyLists = Object.entries(manifest).filter(([key]) =>
      /dependencies$|^(overrides|resolutions|pnpm)$/i.test(key),
    );
    const readsSourceFiles =
      isWorkspaceRoot(project) ||
      [".pnpmfile.cjs", ".pnpmfile.mjs"].some(has) ||
      /"(file|link|portal|exec):|"\.\.?\//.test(JSON.stringify(dependencyLists));
    const mayRunScripts =
      has("binding.gyp") ||
      Object.keys(scripts).some((script) => LIFECYCLE_SCRIPT.test(script)) ||
      mayRunDependencyScripts(name, version, project);
    const isPlainInstall = (line: string) => /^\w+( ci| i| install)?( --[\w-]+)*$/.test(line) && line.startsWith(name);
    const hasKnownInputs = (line: string) =>
      isPlainInstall(line) && !readsSourceFiles && (!mayRunScripts || / --ignore-scripts( |$)/.test(line));
    return {
      name,
      setup: needsPackages ? [lockedManagers.includes(name) ? install : installWithoutLock] : [],
      isWorkspaceMember,
      declaredVersions: findDeclaredVersion("node", read(".nvmrc") || read(".node-version")),
      checks: hasScript("test") || (name === "bun" && !isWorkspaceRoot(packageFiles)) ? [testCommand] : [],
      findScript: (script) =>
        hasScript(script) ? (script === "test" ? testCommand : `${name} run ${script}`) : undefined,
      findSetupInputs: (line) => (hasKnownInputs(line) ? INSTALL_INPUTS : undefined),
      registry: needsPackages
        ? { probeScript, mirror: hasProjectRegistry ? undefined : mirror, lockedHosts }
        : undefined,
      bootstrap: bootstrapCommand ? { run: bootstrapCommand, pattern: new RegExp(`${name}|corepack`) } : undefined,
    };
  },
};
