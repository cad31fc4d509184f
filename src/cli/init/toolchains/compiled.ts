import { CARGO_MIRROR, GO_MIRROR } from "../mirrors.ts";
import { findCaptures, stripComments } from "../project-files.ts";
import { getVersionInputs, type Language } from "../toolchain.ts";

export const GO_REGISTRY = { probeScript: 'go env GOPROXY; echo "https://$(go env GOSUMDB)"', mirror: GO_MIRROR };

export const go: Language = {
  programPattern: /\b(go|gofmt|gotestsum|golangci-lint|staticcheck) /,
  createWorkflowStep: (files, versions) => ({
    uses: "actions/setup-go@v6",
    with: getVersionInputs("go", versions.go, files, ["go.mod"], "stable"),
  }),
  detect({ has, read }) {
    if (!has("go.mod")) return undefined;
    const needsDownload = !has("vendor/modules.txt") && /^(require|toolchain)\b/m.test(read("go.mod"));
    return {
      name: "Go",
      setup: needsDownload ? ["go mod download"] : [],
      checks: ["go test ./..."],
      findSetupInputs: (line) => (line === "go mod download" ? ["**/go.{mod,sum,work,work.sum}"] : undefined),
      registry: needsDownload ? GO_REGISTRY : undefined,
    };
  },
};

const CARGO_PROBE_SCRIPT = `mkdir .cargo src; cp "\${CARGO_HOME:-$HOME/.cargo}/config.toml" .cargo; touch src/lib.rs
printf '[package]\\nname = "ask"\\nversion = "0.0.0"\\n[dependencies]\\ncfg-if = "1"\\n' >Cargo.toml
CARGO_HOME=$PWD/home CARGO_NET_RETRY=0 cargo fetch`;

export const rust: Language = {
  programPattern: /\bcargo /,
  createWorkflowStep: ({ has }) =>
    ["rust-toolchain.toml", "rust-toolchain"].some(has) ? { run: "rustup toolchain install" } : undefined,
  detect({ has, read }) {
    if (!has("Cargo.toml")) return undefined;
    const lockedHosts = findCaptures(read("Cargo.lock"), /^source = "(?:sparse|git)\+https:\/\/([\w.-]+)[/:]/gm);
    return {
      name: "Cargo",
      setup: ["cargo fetch"],
      checks: [`cargo test${/^\[workspace\]/m.test(read("Cargo.toml")) ? " --workspace" : ""}`],
      findSetupInputs: (line) =>
        line === "cargo fetch" ? ["**/Cargo.{toml,lock}", "**/.cargo/**", "**/rust-toolchain*"] : undefined,
      registry: { probeScript: CARGO_PROBE_SCRIPT, mirror: CARGO_MIRROR, lockedHosts },
    };
  },
};

/** Not `build`, which may contain the user's build with different options. */
const BUILD_DIRECTORY = "build-checks";
const DISABLED_TEST_OPTION = /\boption\s*\(\s*((?:\w+_)?(?:TESTS?|TESTING))\s+"[^"]*"\s*(?:OFF\s*)?\)/gi;

export const cmake: Language = {
  programPattern: /\b(cmake|ctest)\b/,
  installPattern: /\bcmake (?!--build )/,
  detect({ has, read }) {
    const cmakeLists = stripComments(read("CMakeLists.txt"));
    // If CMakeLists.txt does not mention tests, the Makefile is more likely to run them.
    if (!has("CMakeLists.txt") || (has("Makefile") && !/test/i.test(cmakeLists))) return undefined;
    const testOptions = findCaptures(cmakeLists, DISABLED_TEST_OPTION)
      .filter((option) => !/fuzz|bench|perf|install|disable|skip|(^|_)no_/i.test(option))
      .map((option) => `-D${option}=ON`);
    const ctest = `ctest --test-dir ${BUILD_DIRECTORY} --output-on-failure --no-tests=error`;
    return {
      name: "CMake",
      // The .gitignore excludes the agent's build output from the patch.
      setup: [
        [`cmake -S . -B ${BUILD_DIRECTORY}`, ...testOptions].join(" "),
        `echo '*' > ${BUILD_DIRECTORY}/.gitignore`,
      ],
      checks: [`cmake --build ${BUILD_DIRECTORY} --parallel 4 && ${ctest}`],
    };
  },
};

export const make: Language = {
  programPattern: /\bmake\b/,
  detect({ read }) {
    const makefile = read("GNUmakefile") || read("makefile") || read("Makefile");
    const targets = findCaptures(makefile, /^([^\s#=:][^\n#=:]*)::?(?![:=])/gm).flatMap((names) => names.split(/\s+/));
    const target = ["test", "check", "tests"].find((name) => targets.includes(name));
    return target ? { name: "make", setup: [], checks: [`make ${target}`] } : undefined;
  },
};
