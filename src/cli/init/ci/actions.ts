// Translates the use of an action into commands.

import { type ExclusionReason, REASONS } from "../exclusion-reasons.ts";
import type { WorkflowStep } from "../toolchain.ts";
import { findRustToolchain } from "./github.ts";
import { type CiStep, type Service, type Variables, WORKSPACE_VARIABLE } from "./job.ts";
import { findDefaultPort } from "./services.ts";

export interface ActionTranslation {
  /** The steps that install its tools in the generated workflow. Empty if the toolchain's own step does that. */
  provisioning?: WorkflowStep[];
  /** An equivalent script. */
  script?: string;
  service?: Service;
  exclusionReason?: ExclusionReason;
}

const installWithPip = (name: string, version = "") =>
  `pip install ${name}${/^\d[\d.]*$/.test(version) ? `==${version}` : ""}`;

const EQUIVALENT_SCRIPTS: Record<string, (inputs: Variables) => string> = {
  "pre-commit/action": ({ extra_args = "--all-files" }) => `pip install pre-commit\npre-commit run ${extra_args}`,
  "j178/prek-action": () => "pip install pre-commit\npre-commit run --all-files",
  "astral-sh/ruff-action": formatRuffScript,
  "chartboost/ruff-action": formatRuffScript,
  "psf/black": ({ options = "--check --diff", src = "." }) => `pip install black\nblack ${options} ${src}`,
  "codespell-project/actions-codespell": ({ skip, ignore_words_list, ignore_words_file, path = "." }) => {
    const options = Object.entries({ "-S": skip, "-L": ignore_words_list, "-I": ignore_words_file });
    const flags = options.flatMap(([flag, value]) => (value ? `${flag} '${value}'` : []));
    return `pip install codespell\n${["codespell", ...flags, path].join(" ")}`;
  },
  "crate-ci/typos": ({ files = ".", config }) =>
    `pip install typos\ntypos ${config ? `--config ${config} ` : ""}${files}`,
  "wntrblm/nox": () => "pip install nox",
  "actions-rs/cargo": ({ command = "", args = "" }) => `cargo ${command} ${args}`,
  "actions-rs/clippy-check": ({ args = "" }) => `cargo clippy ${args}`,
  "actions-rust-lang/rustfmt": () => "cargo fmt --all --check",
  "golangci/golangci-lint-action": ({ args = "" }) => `golangci-lint run ${args}`,
  "dominikh/staticcheck-action": () => "go install honnef.co/go/tools/cmd/staticcheck@latest\nstaticcheck ./...",
  "gradle/gradle-build-action": ({ arguments: tasks }) => (tasks ? `./gradlew ${tasks}` : ""),
  "nick-fields/retry": ({ command = "" }) => command,
  "coactions/setup-xvfb": ({ run }) => (run ? `xvfb-run -a ${run}` : ""),
};

function formatRuffScript({ args = "check", src = ".", version }: Variables): string {
  return `${installWithPip("ruff", version)}\nruff ${args} ${src.replace(WORKSPACE_VARIABLE, ".")}`;
}

const EXCLUSIONS: [RegExp, ExclusionReason][] = [
  [/checkout$|download-artifact$|cache\b|sccache|harden-runner|problem-matcher|_workspace$/, REASONS.infrastructure],
  [/upload|codecov|coveralls|publish|deploy|release|pages|attest|^store_/, REASONS.publishing],
  [/^docker[/:]|^setup_remote_docker$/, REASONS.docker],
];
const SETUP_ACTION = /setup|install|toolchain/;
/** The toolchain writes its own step for these, with a current version of the action. */
const LANGUAGE_SETUP_ACTION = /^actions\/setup-(node|python|go|java)$/;

/** Returns undefined for an action whose effect is unknown. */
export function translateAction(action: NonNullable<CiStep["action"]>): ActionTranslation | undefined {
  const name = action.uses.replace(/@.*/, "").toLowerCase();
  const inputs = Object.fromEntries(
    Object.entries(action.inputs).filter(([key, value]) => value && !`${key} ${value}`.includes("${{")),
  );
  const copyStep = (overrides: Variables = {}): WorkflowStep[] => {
    const stepInputs = { ...inputs, ...overrides };
    // A CircleCI orb has no ref, and GitHub cannot run it.
    if (!/^[\w.-]+\/[\w./-]+@[\w./-]+$/.test(action.uses)) return [];
    return [{ uses: action.uses, ...(Object.keys(stepInputs).length > 0 && { with: stepInputs }) }];
  };

  const script = Object.hasOwn(EQUIVALENT_SCRIPTS, name) && EQUIVALENT_SCRIPTS[name]?.(action.inputs).trim();
  if (script && name.startsWith("golangci/")) {
    // Earlier major versions of the action have no `install-only`, and install only golangci-lint 1.
    const version = inputs.version ?? "latest";
    const provisioning = version.startsWith("v1")
      ? { run: `go install github.com/golangci/golangci-lint/cmd/golangci-lint@${version.replace(/[^\w.]/g, "")}` }
      : { uses: `${name}@v9`, with: { version, "install-only": "true" } };
    return { provisioning: [provisioning], ...(inputs["install-only"] !== "true" && { script }) };
  }
  if (script) return { script };
  if (LANGUAGE_SETUP_ACTION.test(name)) return { provisioning: [] };
  const toolchain = findRustToolchain(action);
  if (toolchain) {
    const listFlags = (flag: string, values = "") =>
      (values.match(/[\w-]+/g) ?? []).map((value) => ` ${flag} ${value}`);
    const flags = [
      ...listFlags("--component", inputs.components),
      ...listFlags("--target", inputs.targets ?? inputs.target),
    ];
    return { provisioning: [{ run: `rustup toolchain install ${toolchain}${flags.join("")}` }] };
  }
  const port = findDefaultPort(name);
  if (port) {
    const explicitPort = Object.entries(inputs).find(([key, value]) => /port$/.test(key) && /^\d+$/.test(value))?.[1];
    return { provisioning: copyStep(), service: { name, ports: [Number(explicitPort ?? port)], startCommand: "" } };
  }
  const exclusionReason = EXCLUSIONS.find(([pattern]) => pattern.test(name))?.[1];
  if (exclusionReason) return { exclusionReason };
  // Setup installs the project's packages in the sandbox, so the action must not.
  if (/npm-install|install-packages/.test(name)) return { provisioning: [] };
  if (!SETUP_ACTION.test(name) || name.includes("/workflows/")) return undefined;
  return { provisioning: copyStep(inputs.run_install ? { run_install: "false" } : {}) };
}
