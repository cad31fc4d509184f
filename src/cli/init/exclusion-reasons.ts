// The reasons for which a CI step, job or workflow does not become a check.

export interface ExclusionReason {
  /** One or more sentences. */
  text: string;
  /**
   * - `failing`: a check that fails in the trial, and so may fail in CI with any patch.
   * - `unchecked`: it can reject a patch in CI.
   * - `harmless`: it cannot, so it is only named.
   * - `implied`: a checkout or an install, which is not reported.
   */
  impact: "failing" | "unchecked" | "harmless" | "implied";
}

export const createUncheckedReason = (text: string): ExclusionReason => ({ text, impact: "unchecked" });
const createHarmlessReason = (text: string): ExclusionReason => ({ text, impact: "harmless" });

export const mayRejectPatch = ({ impact }: ExclusionReason): boolean => impact === "failing" || impact === "unchecked";

export const createMissingProgramReason = (program: string): ExclusionReason =>
  createUncheckedReason(`\`${program}\` is not installed on this machine. Install it, and run \`runner init\` again.`);

export const REASONS = {
  artifact: createUncheckedReason("It needs an artifact that no check builds. Add a check that builds and tests it."),
  benchmark: createUncheckedReason("It is a benchmark or a long-running analysis."),
  ciValue: createUncheckedReason("It needs a value that only a CI run has. Add it to `checks` with a fixed value."),
  dependencyChange: createUncheckedReason("It changes the versions of dependencies."),
  docker: createUncheckedReason("It needs a Docker daemon, which the sandbox cannot reach."),
  externalDefinition: createUncheckedReason("It is defined elsewhere. If it checks code, add its command to `checks`."),
  invalidBash: createUncheckedReason("It is not valid bash."),
  invalidYaml: createUncheckedReason("It is not valid YAML."),
  mixedInstall: createUncheckedReason("It installs and tests in one command. Split it into `setup` and `checks`."),
  network: createUncheckedReason("It needs the network. Add it to `checks`, and its hosts to sandbox.network."),
  otherCell: createUncheckedReason("It runs only in a matrix cell with other tool versions."),
  otherCheckout: createUncheckedReason("It needs another repository or commit."),
  otherPlatform: createUncheckedReason("It runs on another platform."),
  otherShell: createUncheckedReason("It is not a bash script."),
  placeholder: createUncheckedReason("It contains `{{ }}`, which a task would expand."),
  root: createUncheckedReason("It needs root."),
  secret: createUncheckedReason("It needs a secret, and checks get none."),
  securityAnalysis: createUncheckedReason("It is a security analysis that runs on GitHub."),
  timeout: createUncheckedReason("It exceeds limits.command_time. Raise that limit."),

  ciConfiguration: createHarmlessReason("Configures CI"),
  duplicate: createHarmlessReason("Repeats a check"),
  falseCondition: createHarmlessReason("Skipped for a branch on Linux"),
  noCheckout: createHarmlessReason("Does not check out the code"),
  optional: createHarmlessReason("May fail in CI"),
  otherEvent: createHarmlessReason("Not run for a branch"),
  output: createHarmlessReason("Only prints"),
  publishing: createHarmlessReason("Uploads, releases or deploys"),
  superseded: createHarmlessReason("Superseded by the GitHub workflows"),

  infrastructure: { text: "Checks out, caches or installs", impact: "implied" },
} satisfies Record<string, ExclusionReason>;
