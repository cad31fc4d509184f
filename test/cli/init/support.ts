import { listStaticHosts } from "../../../src/cli/init/hosts.ts";
import { createPlan } from "../../../src/cli/init/plan.ts";
import { buildSettings } from "../../../src/cli/init/settings.ts";
import type { Files } from "../../support/project.ts";
import { useTaskRepositories } from "../../task/support.ts";

export const VENV = ". ~/.ci-venv/bin/activate && ";
export const manifest = { scripts: { test: "node --test" }, devDependencies: { a: "1" } };
export const node = { "package.json": manifest };

/** Returns a `${{ }}` expression. */
export const toExpression = (expression: string): string => `\${{ ${expression} }}`;

export const CHECKOUT = { uses: "actions/checkout@v7" };

type Step = string | object;
export const toSteps = (...steps: Step[]): object[] => steps.map((run) => (typeof run === "string" ? { run } : run));
export const createWorkflow = (jobs: object, keys: object = {}): Files => ({
  ".github/workflows/ci.yml": { on: ["push", "pull_request"], ...keys, jobs },
});
export const createJobWorkflow = (...steps: Step[]): Files => createWorkflow({ main: { steps: toSteps(...steps) } });

export function usePlans() {
  const { createRepository } = useTaskRepositories();
  /** Plans `files` on a machine with Node.js 22, Python 3.12 and Java 25, whose home directory has `homeFiles`. */
  function planSettings(files: Files, homeFiles: Files = {}) {
    const repository = createRepository(files);
    const env = { HOME: createRepository(homeFiles).cwd };
    const plan = createPlan(repository.cwd, { node: "22.1.0", python: "3.12.4", java: "25.0.1" });
    const settings = buildSettings(plan, listStaticHosts(plan, [], env), env);
    const reasons = Object.fromEntries(
      plan.exclusions.map(({ job, label, reason }) => [label || job.name || job.file, reason]),
    );
    return { ...settings, run: settings.setup?.run ?? [], reasons, plan, settings, repository };
  }
  return { createRepository, planSettings };
}
