// Splits a CI step's script into segments that each have one purpose.

import { type Command, parse, type SyntaxNode } from "unbash";
import { walkSyntax } from "../../lib/shell-syntax.ts";
import { describeUnknownValue, EXPRESSION } from "./ci/expressions.ts";
import { isTestCommand } from "./command.ts";
import { type ExclusionReason, mayRejectPatch, REASONS } from "./exclusion-reasons.ts";
import { findCaptures } from "./project-files.ts";

/**
 * - `provisioning` installs tools on the machine, and `setup` installs the project's dependencies.
 * - `preparation` creates or copies files, and `output` only prints.
 * - `context` changes the shell's state for the commands after it.
 */
type Purpose = "excluded" | "provisioning" | "check" | "setup" | "preparation" | "context" | "output";

type Classification = [Purpose, ExclusionReason?];

export interface Segment {
  purpose: Exclude<Purpose, "context">;
  /** The `context` commands that precede it in the script. */
  context: string[];
  commands: string[];
  exclusionReason?: ExclusionReason | undefined;
}

/** Matches a project's own script or target that installs dependencies, judging by its name. */
export const INSTALL_SCRIPT =
  /^(make|just) (deps|setup|bootstrap|requirements|install[-_.][\w.-]+|[\w.-]+[-_.]install)$|^(bash |sh )?[\w.]+\/[\w./-]*\b(install|bootstrap|setup)\b[\w.-]*$/;

const EXCLUSIONS: [RegExp, ExclusionReason][] = [
  [/^sudo (-\S+ |\w+=\S* )*(make|ninja|cmake|ctest|pytest|tox|(go|cargo|npm) (test|run))\b/, REASONS.root],
  [/^cargo (\+\S+ )?(bench|fuzz run)\b(?!.*--no-run)|^go test .*-fuzz\b/, REASONS.benchmark],
  [/^(docker|docker-compose|podman)\b/, REASONS.docker],
  [
    /^(codecov|coveralls|goveralls|twine upload|gh|git (push|commit|tag)|aws|gcloud|kubectl|goreleaser release|semantic-release)( |$)|^(npm|pnpm|yarn|bun|cargo|uv|poetry|hatch|flit|changeset) (run )?(publish|deploy|release|coveralls|codecov)( |$)|^(\.\/)?(mvnw?|gradlew?) .*\b(deploy|publish\w*|sonar\w*|coveralls\w*)\b|\bcodecov\.io\b/,
    REASONS.publishing,
  ],
  [/^(npm|pnpm|yarn|cargo) audit\b|^(pip-audit|govulncheck|git (fetch|pull|clone|submodule))( |$)/, REASONS.network],
  [
    /^cargo (\+\S+ )?(update|generate-lockfile|minimal-versions)\b|^uv .*(--resolution[ =]lowest|lock --upgrade)|^go get\b/,
    REASONS.dependencyChange,
  ],
  [/^git config (--global|--system|user\.|core\.)|^(npm|yarn|pnpm) config set\b/, REASONS.ciConfiguration],
];

const PURPOSES: [RegExp, Purpose][] = [
  [INSTALL_SCRIPT, "setup"],
  [/^(curl|wget) .*\b(localhost|127\.0\.0\.1)\b/, "check"],
  [/^(cd|pushd|popd|export|unset|source|\.|set|shopt|ulimit|umask|trap)( |$)/, "context"],
  [
    /^(echo|printf|ls|cat|pwd|env$|printenv|which|uname|nproc|tree|df|du|date|site$|true|sleep|sort|head|tail|tee)( |$)|^\S+ (\+\S+ )?(--version|-version|version|-V|-VV|-vV|-Vv)( --verbose)?$|^(node|npm) -v$|^(go env|rustup show|(uv )?pip3? (list|freeze)|(npm|pnpm|yarn) (ls|list|config|store|cache)|git (log|status|show))\b/,
    "output",
  ],
  [
    /^(sudo|apt|apt-get|apk|yum|dnf|brew|snap|rustup|corepack|nvm|sdk|conda|mamba|micromamba|curl|wget|cargo b?install|uv python (install|pin)|gem install)( |$)|^(npm|pnpm|yarn|bun) (.* )?(-f?g|--global|global)( |$)|^playwright install-deps\b/,
    "provisioning",
  ],
  [
    /^(npm|pnpm|bun|yarn) (-\S+ ([^\s-]\S* )?)*(ci|i|install|clean-install|add|rebuild|rm|remove|uninstall)( |$)|^yarn( -\S+)*$|^(pip3?|pipx|uv pip|uv tool|poetry|pdm|pipenv|bundle|composer|deno) (-\S+ )*(install|sync|uninstall)\b|^uv (sync|venv)\b|^(venv|virtualenv|cpanm|poetry (config|env|self))\b|^go (install \S+@|mod download|get (-\S+ )*\.\/\.\.\.)|^(cargo fetch|dotnet restore|mix deps\.get|playwright install|pre-commit install)\b|^tox .*--notest|^nox .*--install-only|dependency:(go-offline|resolve)/,
    "setup",
  ],
  [/^(mkdir|cp|mv|touch|chmod|ln|tar|unzip|install|sha256sum)( |$)/, "preparation"],
];

/** Matches launchers, after which the real program follows. */
const LAUNCHER =
  /^(\S*python[\d.]* (-[IBu] )*-I?m|npx( -\S+)*|bunx|(pnpm|yarn) exec|(uv|poetry) run( -\S+)*|xargs( -\S+)*|time|travis_\w+) /;

const getCommandText = ({ name, args }: Command) =>
  [name, ...args]
    .map((word) => word?.text)
    .join(" ")
    .replace(LAUNCHER, "");

function classifyCommand(command: Command): Classification {
  if (!command.name) return ["context"];
  const text = getCommandText(command);
  const targets = command.redirects.map((redirect) => ("target" in redirect && redirect.target?.text) || "").join(" ");
  const purpose = PURPOSES.find(([pattern]) => pattern.test(text))?.[1] ?? "check";
  // The workflow's shell does not load nvm, and the toolchain's own step installs Node.js.
  if (/^nvm (install|use|alias)\b|\$\(nvm /.test(text)) return ["excluded", REASONS.infrastructure];
  if (text.includes("::set-output")) return ["excluded", REASONS.ciConfiguration];
  if (targets.includes("GITHUB_PATH")) return ["provisioning"];
  if (purpose === "output" && /GITHUB_(ENV|OUTPUT)|BASH_ENV/.test(targets))
    return ["excluded", REASONS.ciConfiguration];
  if (purpose === "output" && /(^| )(?!\/dev\/)"?[.a-z/~]/i.test(targets)) return ["preparation"];
  // A launcher such as `sudo` or `conda run` may run the tests.
  if (
    purpose === "provisioning" &&
    /^(sudo|conda run|rustup run|nvm exec) (?!.*\b(install|add|apt|apt-get|create\w*|psql|mysql|mkdir|ch\w+)\b)/.test(
      text,
    ) &&
    isTestCommand(text)
  )
    return ["excluded", text.startsWith("sudo") ? REASONS.root : REASONS.mixedInstall];
  // `go get ./...` only downloads what go.mod lists.
  const reason =
    purpose === "setup" && text.startsWith("go get")
      ? undefined
      : EXCLUSIONS.find(([pattern]) => pattern.test(text))?.[1];
  return reason ? ["excluded", reason] : [purpose];
}

/** A compound command gets the first of these purposes that one of its commands has. */
const PRECEDENCE: Purpose[] = ["excluded", "provisioning", "setup", "check", "preparation", "context", "output"];

/** Classifies commands that cannot be separated. `checkTexts` has the source of those that are checks. */
function mergeClassifications(results: Classification[], checkTexts: string[]): Classification | undefined {
  const [result] = results.toSorted(([a], [b]) => PRECEDENCE.indexOf(a) - PRECEDENCE.indexOf(b));
  if (!result || !checkTexts.some(isTestCommand)) return result;
  // Tests must not disappear into an install step or an upload.
  const isHidden = result[1] ? !mayRejectPatch(result[1]) : result[0] !== "check";
  return isHidden ? ["excluded", REASONS.mixedInstall] : result;
}

function classifySyntax(nodes: SyntaxNode[]): Classification {
  const checkTexts: string[] = [];
  const results = nodes
    .flatMap((node) => [...walkSyntax(node, ({ type }) => type !== "Command")])
    .flatMap((child): Classification[] => {
      if (child.type === "TestCommand") return [["check"]];
      // The substitutions of a simple command only compute its arguments.
      if (child.type !== "Command") return [];
      const result = classifyCommand(child);
      if (result[0] === "check") checkTexts.push(getCommandText(child));
      return [result];
    });
  return mergeClassifications(results, checkTexts) ?? ["check"];
}

/** `text` is the source of `nodes`. */
function classifyNodes(nodes: SyntaxNode[], text: string): Classification {
  const result: Classification = nodes.every(({ type }) => type === "Function") ? ["context"] : classifySyntax(nodes);
  const [purpose] = result;
  if (purpose === "excluded") return result;
  // A task file would expand these placeholders.
  const reason =
    describeUnknownValue(text) ?? (/\{\{ *(matrix|event|item)\b/.test(text) ? REASONS.placeholder : undefined);
  if (reason) return ["excluded", purpose === "check" ? reason : REASONS.ciConfiguration];
  const isOptional = purpose === "check" && nodes.length === 1 && /\|\| *(true|:)$/.test(text);
  return isOptional ? ["excluded", REASONS.optional] : result;
}

/** Lists the top-level commands. `a && b` is two of them, unless `a` is a condition. */
function listUnits(script: string): { node: SyntaxNode; text: string }[] | undefined {
  // The parser rejects an unexpanded expression, so a word of the same length replaces it.
  const tree = parse(script.replace(EXPRESSION, (expression) => "_".repeat(expression.length)));
  if (tree.errors?.length) return undefined;
  const getText = ({ pos, end }: SyntaxNode) => script.slice(pos, end);
  return tree.commands.flatMap(({ command, background }) => {
    if (background) return { node: command, text: `${getText(command)} &` };
    const isSequence =
      command.type === "AndOr" && !command.operators.includes("||") && !/^(\[|test )/.test(getText(command));
    return (isSequence ? command.commands : [command]).map((node) => ({
      node,
      text:
        node.type === "Command" && !/['"]/.test(getText(node))
          ? getText(node).replace(/[ \t]*\\\n[ \t]*/g, " ")
          : getText(node),
    }));
  });
}

/** The generated workflow has a step for each command, and linters report a variable that its step does not read. */
function removeUnusedAssignments(context: string[], command: string): string[] {
  const kept: string[] = [];
  for (const line of context.toReversed()) {
    const name = /^(?!PATH=)(\w+)=/.exec(line)?.[1];
    if (!name || [...kept, command].some((text) => new RegExp(`\\$\\{?${name}\\b`).test(text))) kept.unshift(line);
  }
  return kept;
}

/** Whether `command` redirects its output to a file that `laterScript` names. */
const writesFileFor = (command: string, laterScript: string) =>
  findCaptures(command, /(?:\btee |> ?)(\w[\w./-]*)/g).some((file) => laterScript.includes(file));

/** Whether `script` only installs, whatever the values of its expressions. */
export const isInstallOnly = (script: string): boolean =>
  splitScript(script.replace(EXPRESSION, "value")).every(
    ({ purpose }) => purpose === "setup" || purpose === "provisioning",
  );

export function splitScript(script: string): Segment[] {
  const units = listUnits(script);
  if (!units) {
    const exclusionReason = describeUnknownValue(script) ?? REASONS.invalidBash;
    return [{ purpose: "excluded", context: [], commands: [script], exclusionReason }];
  }
  // A here-document's body is outside its command's range, so such a script cannot be split.
  if (/(?<!<)<<(?!<)/.test(script)) {
    const [purpose, exclusionReason] = classifyNodes(
      units.map(({ node }) => node),
      script,
    );
    const isPassive = purpose === "context" || purpose === "output";
    return [{ purpose: isPassive ? "preparation" : purpose, context: [], commands: [script], exclusionReason }];
  }
  // A script that saves an exit code to return it later must stay one check, or neither part could fail.
  const defersFailure = /\$\?|\bset \+e|\|\| *\w+=|\bexit "?\$/.test(script);
  const segments: Segment[] = [];
  const context: string[] = [];
  let pendingContext: string[] = [];
  for (const { node, text } of units) {
    const [purpose, exclusionReason] = classifyNodes([node], text);
    if (exclusionReason === REASONS.optional && writesFileFor(text, script.slice(node.end))) {
      // The command that reads the file reports the failure.
      segments.push({ purpose: "check", context: [...context], commands: [text] });
      pendingContext = [];
      continue;
    }
    const previous = defersFailure ? segments.findLast((segment) => segment.purpose === "check") : segments.at(-1);
    if (purpose === "output") continue;
    if (purpose === "context") {
      // Checks already stop at the first failure.
      if (!/^set -[euxo]+( pipefail)?$/.test(text)) for (const list of [context, pendingContext]) list.push(text);
      continue;
    }
    if (previous?.purpose === "check" && (purpose === "check" || purpose === "preparation"))
      previous.commands.push(...pendingContext, text);
    else
      segments.push({
        purpose,
        context: purpose === "provisioning" ? removeUnusedAssignments(context, text) : [...context],
        commands: [text],
        exclusionReason,
      });
    if (purpose === "check" || purpose === "preparation") pendingContext = [];
  }
  // The file operations around a download belong to it.
  const purposes = new Set(segments.map(({ purpose }) => purpose));
  if (purposes.size === 2 && purposes.has("provisioning") && purposes.has("preparation") && !script.includes("${{"))
    return [{ purpose: "provisioning", context: [], commands: [script] }];
  // A step that only fails reports the result of another step or job.
  const isVerdict = segments.length === 1 && /^(exit 1|false)$/.test(segments[0]?.commands.join() ?? "");
  return segments.length > 0 && !isVerdict ? segments : [{ purpose: "output", context: [], commands: [script] }];
}
