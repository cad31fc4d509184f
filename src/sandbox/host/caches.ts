// Where package managers, compilers and linters keep their caches, and where they must be able to write.

import os from "node:os";
import path from "node:path";
import { type Env, getCacheHome } from "../../lib/env.ts";
import { runIgnoringErrors } from "../../lib/errors.ts";
import { isExistingPath, listDirectory, resolveRealPath, tryLstat } from "../../lib/fs.ts";
import { isWithin } from "../../lib/paths.ts";
import { getHomeDirectory, TOOL_HOME_VARIABLES } from "./environment.ts";
import { hasLibraries } from "./toolchains.ts";

export interface HostCache {
  directory: string;
  /** Whether its tool can use it read-only, which matters on a host without overlays. */
  worksReadOnly: boolean;
  isCompilerCache: boolean;
  /** Whether it is small enough to copy. It is measured on the first call. */
  isSmall(): boolean;
}

/** Cache entries that may contain a credential: ccache's remote storage config, and Deno's `localStorage`. */
export const PRIVATE_IN_CACHE = ["ccache.conf", "location_data"];

/** Java reads its home from the passwd entry, not from HOME. The two differ in a container job. */
const getJavaUserHome = (env: Env) => runIgnoringErrors(() => os.userInfo().homedir) ?? getHomeDirectory(env);

const getToolCacheHome = (env: Env) => getCacheHome(env, getHomeDirectory(env));

/** Content-addressed compiler caches. They need not exist yet. */
export const getCompilerCaches = (env: Env) => ({
  go: env.GOCACHE || `${getToolCacheHome(env)}/go-build`,
  ccache: env.CCACHE_DIR ? [env.CCACHE_DIR] : [`${getHomeDirectory(env)}/.ccache`, `${getToolCacheHome(env)}/ccache`],
});

/** Finds only package directories, excluding the credentials beside them (.npmrc, settings.xml, credentials.toml). */
export function findCaches(env: Env): HostCache[] {
  const joinAll = (directory: string, names: string[]) => names.map((name) => `${directory}/${name}`);
  const [home, javaUserHome] = [getHomeDirectory(env), getJavaUserHome(env)];
  const cacheHome = getToolCacheHome(env);
  const dataHome = env.XDG_DATA_HOME || `${home}/.local/share`;
  const poetry = env.POETRY_CACHE_DIR || `${cacheHome}/pypoetry`;
  const readOnlyCaches = [
    env.GOMODCACHE || `${env.GOPATH?.split(":")[0] || `${home}/go`}/pkg/mod`,
    env.COREPACK_HOME || `${cacheHome}/node/corepack`,
    ...joinAll(env.CARGO_HOME || `${home}/.cargo`, ["registry", "git"]),
    ...joinAll(cacheHome, ["ms-playwright", "puppeteer", "Cypress", "node-gyp", "electron", "prisma"]),
    `${poetry}/virtualenvs`,
    ...joinAll(dataHome, ["virtualenvs", "gem/ruby"]),
    ...joinAll(home, [".m2/wrapper", ".nuget/packages", ".node-gyp"]),
    `${javaUserHome}/.m2/repository`,
  ];
  const compilerCacheDirectories = Object.values(getCompilerCaches(env)).flat();
  const writableCaches = [
    ...compilerCacheDirectories,
    env.PIP_CACHE_DIR || `${cacheHome}/pip`,
    env.UV_CACHE_DIR || `${cacheHome}/uv`,
    `${env.PNPM_HOME || `${dataHome}/pnpm`}/store`,
    env.YARN_CACHE_FOLDER || `${cacheHome}/yarn`,
    env.PRE_COMMIT_HOME || `${cacheHome}/pre-commit`,
    env.SCCACHE_DIR || `${cacheHome}/sccache`,
    env.GOLANGCI_LINT_CACHE || `${cacheHome}/golangci-lint`,
    env.DENO_DIR || `${cacheHome}/deno`,
    ...joinAll(env.npm_config_cache || `${home}/.npm`, ["_cacache", "_npx"]),
    ...joinAll(poetry, ["artifacts", "cache"]),
    ...joinAll(cacheHome, ["composer", "pipenv", "pdm", "staticcheck", "zig", "coursier", "bazelisk"]),
    `${javaUserHome}/.ivy2/cache`,
    ...joinAll(env.GRADLE_USER_HOME || `${javaUserHome}/.gradle`, ["caches", "wrapper", "jdks"]),
    ...joinAll(home, [
      ".yarn/berry/cache",
      ".bun/install/cache",
      ".pub-cache/hosted",
      ".hex/packages",
      ".cabal/packages",
    ]),
  ];
  // A variable may name the home itself as a cache.
  const containsHome = (directory: string) => isWithin(resolveRealPath(home), resolveRealPath(directory));
  return [...new Set([...readOnlyCaches, ...writableCaches])]
    .filter(isExistingPath)
    .filter((directory) => !containsHome(directory))
    .map((directory) => {
      let isSmall: boolean | undefined;
      return {
        directory: path.resolve(directory),
        worksReadOnly: readOnlyCaches.includes(directory),
        isCompilerCache: compilerCacheDirectories.includes(directory),
        isSmall: () => (isSmall ??= isSmallDirectory(directory)),
      };
    });
}

const SMALL_CACHE_LIMITS = { files: 20_000, bytes: 500 << 20 };

/** Whether a cache can be copied in a few seconds. The scan stops as soon as a limit is exceeded. */
function isSmallDirectory(directory: string): boolean {
  const remaining = { ...SMALL_CACHE_LIMITS };
  const isWithinLimits = (directory: string): boolean =>
    listDirectory(directory).every((entry) => {
      const file = `${directory}/${entry.name}`;
      remaining.bytes -= tryLstat(file)?.size ?? 0;
      return --remaining.files >= 0 && remaining.bytes >= 0 && (!entry.isDirectory() || isWithinLimits(file));
    });
  return isWithinLimits(directory);
}

/** Finds the directories outside the home that tools expect to write to, as container images often configure. */
export function findToolHomes(env: Env): string[] {
  const home = getHomeDirectory(env);
  const relocated = TOOL_HOME_VARIABLES.flatMap((name) => env[name]?.split(":") ?? [])
    .filter((directory) => path.isAbsolute(directory))
    .map((directory) => path.resolve(directory))
    .filter((directory) => !hasLibraries(directory));
  const userHomes = [getJavaUserHome(env)].filter((directory) => /^\/(root$|home\/|var\/lib\/)/.test(directory));
  return [...new Set([...relocated, ...userHomes])].filter(
    (directory) => !isWithin(directory, home) && !isWithin(home, directory),
  );
}
