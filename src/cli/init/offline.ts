// Adapts CI's commands to the sandbox, where setup cannot write to the system's directories and checks have no network.

import { findCaptures, getSection, type ProjectFiles } from "./project-files.ts";

/** Outside the repository, so that a linter that scans every directory does not find it. */
export const CREATE_VENV = "python3 -m venv ~/.ci-venv";
export const ACTIVATE_VENV = ". ~/.ci-venv/bin/activate";
const ACTIVATE_TOOLS = "export PATH=~/.ci-tools:$PATH";

/** Removes what `line` assumes of CI's machine: a fresh clone, and a Python version that the workflow selects anyway. */
export const adaptToMachine = (line: string): string =>
  line
    .replace(/^mkdir (?!-)/, "mkdir -p ")
    .replace(/^(uvx? .*?)(?:--python|-p)[ =]["']?3\.\d+[\w.]*["']?(?: |$)/, "$1")
    .trimEnd();

/** Returns the setup command to run instead of `line`, and the activation that it and the later commands need. */
export function adaptInstall(
  rawLine: string,
  { hasOwnVenv }: { hasOwnVenv: boolean },
): { line: string; activation?: string } {
  const line = rawLine.replace(/^(python[\d.]* -m )?pipx install( --python[ =]\S+)?/, "pip install");
  if (/^go install /.test(line)) return { line: `GOBIN=~/.ci-tools ${line}`, activation: ACTIVATE_TOOLS };
  if (/^uv tool install /.test(line))
    return { line: `UV_TOOL_DIR=~/.ci-tools/.uv UV_TOOL_BIN_DIR=~/.ci-tools ${line}`, activation: ACTIVATE_TOOLS };
  // The jobs share one environment, from which an exact sync would remove the other jobs' packages.
  if (/^uv sync\b(?!.*--inexact)/.test(line)) return { line: line.replace("uv sync", "uv sync --inexact") };
  if (hasOwnVenv || !/(?<!(poetry|uv) run (python -m )?)\bpip3? (-\S+ )*(install|sync) /.test(line)) return { line };
  // With an editable install, the agent's own test runs see its edits.
  const editable = line.replace(/(?<! -e| --editable| -r| -c) (?=["']?\.(\[[\w, -]+\])?["']?( |$))/, " -e ");
  return { line: editable.replace(/ --(user|system|break-system-packages)(?= |$)/g, ""), activation: ACTIVATE_VENV };
}

const UV_VALUE_FLAG =
  "--(?:group|only-group|no-group|extra|no-extra|with|with-requirements|with-editable|python|package|project|directory|env-file|index|resolution)|-[pw]";
const UV_RUN = new RegExp(String.raw`^(?:\w+=\S* )*uv run(?: (?:${UV_VALUE_FLAG}) \S+| (?!-m |--module |-- )-\S+)*`);
/** Matches a command up to the name of the tool, which may follow a launcher. */
const matchTool = (line: string, tool: string) =>
  new RegExp(
    String.raw`^(?:\w+=\S* )*(?:(?:uvx|uv|poetry|pdm|pipx|python[\d.]*) (?:\S+ )*?)??${tool}(?:@\S+)?(?= |$)(?!.* ${tool}(?: |$))`,
  ).exec(line)?.[0];

/** Returns the options that follow `tool` in `line`, and then the arguments from ` -- ` on. */
const splitOptions = (line: string, tool: string) => line.slice(tool.length).split(/(?= -- )/);

export interface OfflineCommand {
  line: string;
  /** The setup command that downloads what `line` would download. */
  prefetch?: string;
}

/** For a tool that can only download by running. A failing test must not fail setup. */
export const toPrefetchByRunning = (line: string): string => `${line} || true`;

interface CheckContext {
  /** The files in the check's directory. */
  files: ProjectFiles;
  /** Every script in the job. */
  jobText: string;
  env: Record<string, string>;
}

export function adaptCheck(line: string, context: CheckContext): OfflineCommand {
  const uvRun = UV_RUN.exec(line)?.[0];
  const uvPrefetch = uvRun && !uvRun.includes("--no-sync") ? { prefetch: `${uvRun} true` } : {};
  if (/[\n|;<>]|&$/.test(line.replace(/'[^']*'|"[^"]*"/g, ""))) return { line, ...uvPrefetch };
  const tox = matchTool(line, "tox");
  if (tox) return adaptTox(line, tox, context);
  const nox = matchTool(line, "nox");
  if (nox) return adaptNox(line, nox, context);
  // `--exclude` replaces a default list that has `.tox`, which another job's setup may create in the same workspace.
  if (context.files.has("tox.ini") && matchTool(line, "(?:flake8|pycodestyle)"))
    return { line: line.replace(/ --exclude[ =]/, "$&.tox,"), ...uvPrefetch };
  const preCommit = matchTool(line, "pre-commit");
  if (preCommit) return { line, prefetch: `${preCommit} install-hooks` };
  if (/^(\w+=\S* )*(\.\/mvnw|mvn) /.test(line)) {
    // Debug output would displace the test results, and -U contradicts --offline.
    const command = line.replace(/ (-X|--debug|-U|--update-snapshots)(?= |$)/g, "");
    return { line: command.replace(/\bmvnw? /, "$&--offline "), prefetch: toPrefetchByRunning(command) };
  }
  if (/^(\.\/gradlew|gradle) /.test(line)) {
    const addFlags = (flags: string) =>
      line.replace(/ --(no-daemon|scan)\b/g, "").replace(" ", ` --no-daemon ${flags} `);
    // Otherwise Gradle reuses the test results from setup and runs no tests.
    return { line: addFlags("--offline --rerun-tasks"), prefetch: toPrefetchByRunning(addFlags("--continue")) };
  }
  // Go queries the proxy for a versioned package even if it is cached. The cache has the layout of a proxy.
  if (/^go run (-\S+ )*\S+@/.test(line))
    return { line: `GOPROXY=file://$(go env GOMODCACHE)/cache/download ${line}`, prefetch: toPrefetchByRunning(line) };
  if (/^(uvx|uv tool run|pipx run|hatch|(pnpm|yarn) dlx|npx (-y|--yes)) /.test(line))
    return { line, prefetch: toPrefetchByRunning(line) };
  return { line, ...uvPrefetch };
}

/** Replaces a factor such as `py312` with `py`, which is whichever Python runs tox. */
export const removePythonVersion = (text: string): string => text.replace(/\bpy[23]\.?\d+t?\b|^3\.\d+t?\b/g, "py");

/** Returns a command for each environment that the tox command `line` runs, so that each is a check. */
export function splitToxCommand(line: string, { files, jobText, env }: CheckContext): string[] {
  const tox = matchTool(line, "tox");
  if (!tox || /[\n|;<>$]|TOX_?ENV/.test(line) || "TOXENV" in env || "TOX_ENV" in env) return [line];
  const [options = "", ...rest] = splitOptions(line, tox);
  if (/ -[fmc] /.test(options)) return [line];
  const [flag = "", explicitList] = / -e[ =]?["']?([\w.,-]+)["']?/.exec(options) ?? [];
  const names = explicitList?.split(",") ?? listToxEnvironments(files, jobText);
  const environments = new Set(
    names.filter((name) => explicitList || !name.startsWith("pypy")).map(removePythonVersion),
  );
  if (environments.size === 0) return [line];
  return [...environments].map((name) => [tox, options.replace(flag, ""), ` -e ${name}`, ...rest].join(""));
}

function listToxEnvironments({ read }: ProjectFiles, jobText: string): string[] {
  const config = read("tox.ini") || read("setup.cfg");
  const list = /^env_?list *=(.*(?:\n[ \t].*)*)/m.exec(getSection(config, "tox"))?.[1] ?? "";
  const environments = (list.match(/(?:[\w.-]|\{[^{}]*\})+/g) ?? []).flatMap(expandBraces);
  if (!/tox-gh|tox-travis/.test(jobText + config)) return environments;
  // These plugins map each Python to the environments with its factor, such as py312-crypto, and to others, such as mypy.
  const mapping = getSection(config, "gh-actions") || getSection(config, "gh");
  const names = findCaptures(mapping, /^[ \t]+[\w.-]+ *[:=](.*)$/gm).flatMap((line) => line.match(/[\w.-]+/g) ?? []);
  const testEnvironments = environments.filter((name) => /^py\d/.test(name));
  return [
    ...(testEnvironments.length > 0 ? testEnvironments : ["py"]),
    ...names.filter((name) => !/^(py)?[-\d]/.test(name)),
  ];
}

/** Limits the product of an environment name's groups. */
const MAX_ENVIRONMENT_COUNT = 256;

/** Expands `py3{12,13}-{a,b}`. A range of versions gives its last. */
function expandBraces(name: string): string[] {
  let names = [""];
  // A part outside the groups has no comma, so it is one item.
  for (const part of name.split(/\{([^{}]*)\}/)) {
    const items = part.split(",").map((value) => value.trim().replace(/^\d+-(?=\d+$)/, ""));
    names = names.flatMap((prefix) => items.map((item) => prefix + item)).slice(0, MAX_ENVIRONMENT_COUNT);
  }
  return names;
}

function adaptTox(line: string, tox: string, { files }: CheckContext): OfflineCommand {
  const [options = "", ...rest] = splitOptions(line, tox);
  const command = tox + options.replace(" --skip-pkg-install", "");
  // Pip needs the network to build the package, so the check uses setup's install. uv builds from its cache.
  const skipsInstall = options.includes("--skip-pkg-install") || !files.has("uv.lock");
  return {
    line: [command, skipsInstall ? " --skip-pkg-install" : "", ...rest].join(""),
    prefetch: `${command} --notest`,
  };
}

/** A session runs once for each interpreter that it lists, so all of them are replaced with this machine's `python3`. */
function adaptNox(line: string, nox: string, { files }: CheckContext): OfflineCommand {
  const [rawOptions = "", ...rest] = splitOptions(line, nox);
  const options = rawOptions.replace(/(?<=\w)-3\.\d+t?\b| (-[pP]|--(force-)?pythons?)([ =]["']?3[\w.]*["']?)+/g, "");
  const selectsInterpreter = options !== rawOptions || /\bpython *=(?! *False)/.test(files.read("noxfile.py"));
  const command = `${nox}${options}${selectsInterpreter ? " --force-python 3" : ""}`;
  return { line: [`${command} -R`, ...rest].join(""), prefetch: `${command} --install-only` };
}
