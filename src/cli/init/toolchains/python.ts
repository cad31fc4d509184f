import { formatShellCommand } from "../../../lib/shell.ts";
import { PIP_MIRROR, UV_MIRROR } from "../mirrors.ts";
import { findCaptures, getSection, type ProjectFiles, stripComments } from "../project-files.ts";
import { findDeclaredVersion, getVersionInputs, type Language, type PackageRegistry } from "../toolchain.ts";

const PACKAGE_HOST = /\b(?:url|registry) = "https:\/\/([\w.-]+)[/:"]/g;
// A package index reveals its file host only when a file is downloaded.
const PIP_PROBE_SCRIPT =
  "python3 -m pip download --no-cache-dir --retries 0 --no-deps --only-binary :all: wheel >/dev/null";
const UV_PROBE_SCRIPT =
  "UV_HTTP_RETRIES=0 uv pip install --no-cache --no-python-downloads --no-deps --no-build --target . wheel >/dev/null";

export const PIP_REGISTRY: PackageRegistry = { probeScript: PIP_PROBE_SCRIPT, mirror: PIP_MIRROR };
export const UV_REGISTRY: PackageRegistry = { probeScript: UV_PROBE_SCRIPT, mirror: UV_MIRROR };

interface Installer {
  name: string;
  setup: string[];
  /** The command that starts the Python interpreter for which setup installed the packages. */
  python: string;
  hasPytest: boolean;
  registry: PackageRegistry;
}

export const python: Language = {
  programPattern: /\b(python[\d.]*|pip3?|pipx|uvx?|poetry|pdm|hatch|pipenv|pytest|tox|nox|coverage)( |$)/m,
  // `uv run` installs what it needs, and so does its prefetch command.
  installPattern:
    /\b(pip3?|pipx|uv tool|poetry|pdm|pipenv) (-\S+ )*(install|sync)|\buv (sync|run(?!.* --no-sync))|\buvx /,
  createWorkflowStep: (files, versions) => ({
    uses: "actions/setup-python@v6",
    with: getVersionInputs("python", versions.python, files, [".python-version"], "3.x"),
  }),
  detect(project, rootFiles) {
    const { has, read, listNames } = project;
    const hasTests = [".", "tests", "test"]
      .flatMap(listNames)
      .some((name) => /^(test.*|.*_test|conftest)\.py$/.test(name));
    if (!hasTests && !["pyproject.toml", "setup.py", "pytest.ini", "tox.ini", "setup.cfg"].some(has)) return undefined;
    const isPoetry = has("poetry.lock") || /^\[tool\.poetry[.\]]/m.test(read("pyproject.toml"));
    const isUvMember = has("pyproject.toml") && /^\[tool\.uv\.workspace\]/m.test(rootFiles.read("pyproject.toml"));
    const uvLock = read("uv.lock") || (isUvMember ? rootFiles.read("uv.lock") : "");
    const { python, hasPytest, ...installer } =
      has("uv.lock") || uvLock
        ? createUvInstaller(project, uvLock)
        : (isPoetry ? createPoetryInstaller : createPipInstaller)(project);
    const testCommand = hasPytest
      ? `${python} -m pytest`
      : `${python} -m unittest discover${has("tests") ? " -s tests" : ""}`;
    // The root of a workspace, or a pyproject.toml that only configures a linter, has no tests of its own.
    const mayHaveTests =
      hasTests ||
      isPoetry ||
      /^\[(project|metadata|tool\.pytest.*)\]/m.test(read("pyproject.toml") + read("setup.cfg")) ||
      ["setup.py", "pytest.ini", "tox.ini"].some(has);
    const tool = installer.name.toLowerCase();
    return {
      ...installer,
      declaredVersions: findDeclaredVersion("python", read(".python-version")),
      checks: mayHaveTests ? [testCommand] : [],
      bootstrap: tool === "pip" ? undefined : { run: `pip install ${tool}`, pattern: new RegExp(`\\b${tool}\\b`) },
    };
  },
};

/** Returns the name of the project's extra or dependency group for tests, if any. */
function findTestDependencyGroup(
  { read }: ProjectFiles,
  kind: "optional-dependencies" | "dependency-groups",
): string | undefined {
  const toml = read("pyproject.toml");
  const isExtra = kind === "optional-dependencies";
  const lists = isExtra
    ? [
        getSection(toml, `project.${kind}`),
        getSection(read("setup.cfg"), "options.extras_require"),
        ...findCaptures(getSection(toml, "project"), /^optional-dependencies\.(.*)/gm),
        ...findCaptures(read("setup.py"), /["'](\w+["']\s*:)\s*\[/g),
      ]
    : [getSection(toml, kind)];
  const names = findCaptures(lists.join("\n"), /^["']?(\w+)["']?\s*[=:]/gm);
  return ["test", "tests", "testing", "dev"].find((name) => names.includes(name));
}

const formatOptionalFlag = (flag: string, value: string | undefined) => (value ? [`${flag} ${value}`] : []);

function createUvInstaller(project: ProjectFiles, lock: string): Installer {
  const defaultFlags = [
    ...formatOptionalFlag("--extra", findTestDependencyGroup(project, "optional-dependencies")),
    ...formatOptionalFlag("--group", findTestDependencyGroup(project, "dependency-groups")),
  ];
  return {
    name: "uv",
    setup: [["uv sync --locked", ...defaultFlags].join(" ")],
    python: "uv run --no-sync python",
    hasPytest: /^name = "pytest"$/m.test(lock),
    registry: { ...UV_REGISTRY, lockedHosts: findCaptures(lock, PACKAGE_HOST) },
  };
}

function createPoetryInstaller(project: ProjectFiles): Installer {
  const [toml, lock] = [project.read("pyproject.toml"), project.read("poetry.lock")];
  const isOptional = (group: string) => /^optional = true/m.test(getSection(toml, `tool.poetry.group.${group}`));
  const defaultFlags = [
    ...formatOptionalFlag("--extras", findTestDependencyGroup(project, "optional-dependencies")),
    ...formatOptionalFlag("--with", ["test", "tests", "dev"].find(isOptional)),
  ];
  return {
    name: "Poetry",
    setup: [["poetry install --no-interaction", ...defaultFlags].join(" ")],
    // A bare `pytest` could resolve to the system installation.
    python: "poetry run python",
    hasPytest: /\bpytest\b/.test(lock || stripComments(toml)),
    // Poetry has no mirror setting. It uses pip's default index and the sources that the project declares.
    registry: { probeScript: PIP_PROBE_SCRIPT, lockedHosts: findCaptures(lock, PACKAGE_HOST) },
  };
}

function createPipInstaller(project: ProjectFiles): Installer {
  const { has, read, listNames } = project;
  const files = [...listNames("."), ...listNames("requirements").map((name) => `requirements/${name}`)];
  const defaultFiles = files.filter((name) =>
    /^((dev|tests?)[-_]requirements|requirements([-_/](dev|tests?|testing))?)\.txt$/.test(name),
  );
  const extras = findTestDependencyGroup(project, "optional-dependencies");
  const group = findTestDependencyGroup(project, "dependency-groups");
  const isPackage = has("setup.py") || /^\[(project|build-system)\]/m.test(read("pyproject.toml"));
  const toxDependencies = /^deps *=(.*(?:\n[ \t].*)*)/m.exec(getSection(read("tox.ini"), "testenv"))?.[1] ?? "";
  const extraPackages = findCaptures(toxDependencies, /^[ \t]*(\w[\w.<>=~!,-]*)$/gm);
  const installArguments = [
    ...new Set(["pytest", ...extraPackages]),
    ...defaultFiles.flatMap((file) => ["-r", file]),
    ...(group ? ["--group", group] : []),
    ...(isPackage ? ["-e", extras ? `.[${extras}]` : "."] : []),
  ];
  return {
    name: "pip",
    setup: [
      // The pip bundled with Python may be too old for --group.
      ...(group ? ["python -m pip install --upgrade pip"] : []),
      `python -m pip install ${formatShellCommand(installArguments)}`,
    ],
    python: "python",
    hasPytest: true,
    registry: PIP_REGISTRY,
  };
}
