// A setup command or check, with the directory and environment that CI gives it.

import { quoteShellWord } from "../../lib/shell.ts";
import { createGitHubStubVariables } from "../../sandbox/host/environment.ts";
import { type Variables, WORKSPACE_VARIABLE } from "./ci/job.ts";

export interface Command {
  /** Shell commands that run in order. */
  lines: string[];
  /** Relative to the repository root, which is ".". */
  directory: string;
  env: Variables;
  /** Commands that precede it: they put the tools that setup installed on PATH, or start a server. */
  activation: string[];
}

export const createCommand = (line: string, directory = "."): Command => ({
  lines: [line],
  directory,
  env: {},
  activation: [],
});

const quoteValue = (value: string) =>
  value
    .split(WORKSPACE_VARIABLE)
    .map((part) => part && quoteShellWord(part))
    .join(`"${WORKSPACE_VARIABLE}"`);

/** Returns the command as bash. `sharedEnv` has the variables that the sandbox sets for every command. */
export function formatCommand({ lines, directory, env, activation }: Command, sharedEnv: Variables = {}): string {
  const assignments = Object.entries(env)
    .filter(([name, value]) => sharedEnv[name] !== value)
    // In setup, these two also carry the sandbox's proxy settings.
    .map(([name, value]) => `${name}=${/^(MAVEN|GRADLE)_OPTS$/.test(name) ? `"$${name} "` : ""}${quoteValue(value)}`);
  const text = [...assignments, ...lines].join("\n");
  const stubs = Object.entries(createGitHubStubVariables("$PWD")).filter(([name]) => text.includes(name));
  const parts = [
    ...stubs.map((entry) => `export ${entry.join("=")}`),
    ...activation,
    ...(assignments.length > 0 ? [`export ${assignments.join(" ")}`] : []),
    ...(directory === "." ? [] : [`cd ${quoteShellWord(directory.replace(/^-/, "./-"))}`]),
    ...lines,
  ];
  // `&&` would change the meaning of a list or a background command, and a later `|| true` would hide a failure.
  const hasList = lines.some((line) =>
    /[\n;]|&&|&$|\|\|/.test(lines.length > 1 ? line : line.replace(/ \|\| true$/, "")),
  );
  return parts.join(hasList ? "\n" : " && ");
}

/** Whether `text` probably lints, formats or compiles the source without running it. */
export const isStaticCheck = (text: string): boolean =>
  /lint|(?<!--)\b(typ(es?|ing|echeck|escript)|style|docs?|format|fmt|clippy|mypy|pyright|ruff|flake8|black|isort|vet|tsc|prettier|pre-commit)\b|cargo (\+\S+ )?(check|build)|skipTests|test\.skip|-x test|--no-run|^\s*cmake /.test(
    text,
  );

/** Whether `text` probably runs tests. Only the trial can confirm it. */
export const isTestCommand = (text: string): boolean =>
  text
    .split(/\n|&&/)
    .filter((line) => !/^\s*(cd|export|source|\.|\[|mkdir|cp|rm) |^\s*test /.test(line))
    .some(
      (line) =>
        /\b(tests?|unit|spec|pytest|unittest|nosetests|ctest|jest|vitest|mocha|ava|tap|bats|prove|rspec|phpunit|nextest|gotestsum|llvm-cov|tarpaulin|tox|nox|coverage run|run cov(erage)?)\b|\b(make|just|task) (.* )?(\w*tests?|check|ci|cov\w*)\b|\b(mvnw?|gradlew?) (.* )?(verify|package|install|build|check)\b/.test(
          line,
        ) && !isStaticCheck(line),
    );
