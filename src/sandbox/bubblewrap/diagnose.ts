// Maps the stderr of a failed sandbox or overlay mount to a cause and a hint.

import fs from "node:fs";
import { tryReadFile } from "../../lib/fs.ts";
import { getFirstLine } from "../../lib/text.ts";

export const APPARMOR_SETTING = "kernel.apparmor_restrict_unprivileged_userns";

export interface SandboxDiagnosis {
  kind: "platform" | "missing" | "apparmor" | "sysctl" | "container" | "other";
  cause: string;
  hint: string;
}

export interface HostSystem {
  platform: string;
  readSysctl(name: string): string | undefined;
  isContainer(): boolean;
}

const currentHost: HostSystem = {
  platform: process.platform,
  readSysctl: (name) => tryReadFile(`/proc/sys/${name.replaceAll(".", "/")}`)?.trim(),
  // Kubernetes creates neither file, but like other runtimes it mounts /proc/sys read-only.
  isContainer: () =>
    ["/.dockerenv", "/run/.containerenv"].some(fs.existsSync) ||
    / \/proc\/sys ro\b/.test(tryReadFile("/proc/self/mountinfo") ?? ""),
};

const createDiagnosis = (kind: SandboxDiagnosis["kind"], cause: string, hint: string): SandboxDiagnosis => ({
  kind,
  cause,
  hint,
});

const DISABLE_SANDBOX_HINT =
  "If the machine is isolated by other means, set `policy.sandbox: danger-full-access` in a file passed with --config (in the Action, its `config`) and `sandbox.mode: danger-full-access` in the task.";

/** Diagnoses a bubblewrap failure from its `stderr`. */
export function diagnoseSandboxFailure(stderr: string, host: HostSystem = currentHost): SandboxDiagnosis {
  const { platform } = host;
  if (platform !== "linux") {
    const hint = `Run it in a Linux virtual machine, or in WSL 2. ${DISABLE_SANDBOX_HINT}`;
    return createDiagnosis("platform", `The sandbox needs Linux, and this is ${platform}.`, hint);
  }
  // A PATH directory without search permission turns "not found" into "permission denied".
  if (/spawn bwrap E(NOENT|ACCES)|exec: bwrap: /.test(stderr)) {
    return createDiagnosis(
      "missing",
      "Bubblewrap is not installed.",
      "Run `runner doctor --fix`, or install the package `bubblewrap`.",
    );
  }
  if (!/namespace|uid map|RTM_NEWADDR|mount proc|make \/ slave|pivot_root/i.test(stderr)) {
    return createDiagnosis(
      "other",
      `Bubblewrap failed: ${stderr}`,
      "Check the task's `sandbox.read` paths, and run `runner doctor`.",
    );
  }
  const diagnosis = diagnoseNamespaceDenial(stderr, host);
  return diagnosis.kind === "apparmor"
    ? diagnosis
    : { ...diagnosis, hint: `${diagnosis.hint} ${DISABLE_SANDBOX_HINT}` };
}

/** Diagnoses an `unshare` or `mount` failure from its `stderr`. */
export function diagnoseOverlayFailure(stderr: string, host: HostSystem = currentHost): SandboxDiagnosis {
  const message = getFirstLine(stderr);
  const missing = /spawn (unshare) E(?:NOENT|ACCES)|\b(mount|mknod): (?:command )?not found/.exec(stderr);
  if (missing) {
    const hint = "Install util-linux, `mount` and coreutils, and add them to PATH.";
    return createDiagnosis("other", `\`${missing[1] ?? missing[2]}\` is not installed.`, hint);
  }
  // Some AppArmor profiles allow `unshare` but deny `mount`.
  if (/^unshare: |^mount: .*(permission denied|must be superuser)/im.test(stderr))
    return diagnoseNamespaceDenial(message, host);
  return createDiagnosis(
    "other",
    `An overlay cannot be mounted in the scratch directory (${message}).`,
    "Set RUNNER_SCRATCH to a directory outside the checkout on a local disk, such as ext4 or XFS; in a container, on a volume. Overlays also require Linux 5.11 or later.",
  );
}

/** Diagnoses why the host denied a namespace, or a mount inside one. */
function diagnoseNamespaceDenial(message: string, { readSysctl, isContainer }: HostSystem): SandboxDiagnosis {
  const isRestricted = readSysctl(APPARMOR_SETTING) === "1";
  const disabledSetting = ["kernel.unprivileged_userns_clone", "user.max_user_namespaces"].find(
    (name) => readSysctl(name) === "0",
  );
  const setting = disabledSetting
    ? `${disabledSetting}=${disabledSetting.includes("max") ? 15000 : 1}`
    : isRestricted && `${APPARMOR_SETTING}=0`;
  // A container can read its host's sysctl settings, but cannot change them.
  if (isContainer() || !setting) {
    const flags = ["seccomp", "apparmor", "systempaths"].map((name) => `--security-opt ${name}=unconfined`).join(" ");
    const hostHint = setting ? `, and run \`sudo sysctl -w ${setting}\` on its host` : "";
    return createDiagnosis(
      "container",
      `This looks like a container that allows no user namespaces, or no mounts in them (${message}).`,
      `If you start it yourself, give it \`${flags}\`${hostHint}. If not, as on GitHub's \`ubuntu-slim\`, use a virtual machine, such as \`runs-on: ubuntu-latest\`.`,
    );
  }
  if (disabledSetting)
    return createDiagnosis(
      "sysctl",
      `User namespaces are disabled (${disabledSetting} is 0).`,
      `Run \`sudo sysctl -w ${setting}\`.`,
    );
  const hint = `Run \`runner doctor --fix\`, which does \`sudo sysctl -w ${setting}\`; put that in /etc/sysctl.d to keep it after a reboot.`;
  return createDiagnosis("apparmor", `AppArmor restricts user namespaces (${message}).`, hint);
}

export function describeSandboxFailure(stderr: string): string {
  const { cause, hint } = diagnoseSandboxFailure(stderr);
  return `The sandbox could not start. ${cause} ${hint}`;
}
