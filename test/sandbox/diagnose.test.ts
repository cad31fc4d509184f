import { expect, test } from "@jest/globals";
import {
  APPARMOR_SETTING,
  diagnoseOverlayFailure,
  diagnoseSandboxFailure,
} from "../../src/sandbox/bubblewrap/diagnose.ts";

const NO_NAMESPACE =
  "bwrap: No permissions to create new namespace, likely because the kernel does not allow non-privileged user namespaces.";

const createHost = (settings: Record<string, string>, isContainer = false) => ({
  platform: "linux",
  readSysctl: (name: string) => settings[name],
  isContainer: () => isContainer,
});
const RESTRICTED = { [APPARMOR_SETTING]: "1" };

test.each([
  ["linux", "launcher: 9: exec: bwrap: Permission denied", {}, "missing", "doctor --fix"],
  ["linux", "bwrap could not run (spawn bwrap EACCES).", {}, "missing", "doctor --fix"],
  ["linux", "launcher: 9: exec: bwrap: not found", {}, "missing", "doctor --fix"],
  [
    "linux",
    "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted",
    { "kernel.apparmor_restrict_unprivileged_userns": "1" },
    "apparmor",
    "userns=0",
  ],
  ["linux", NO_NAMESPACE, { "user.max_user_namespaces": "0" }, "sysctl", "user.max_user_namespaces=15000"],
  ["linux", NO_NAMESPACE, {}, "container", "seccomp=unconfined"],
  ["linux", "bwrap: Can't find source path /data: No such file or directory", {}, "other", "sandbox.read"],
  ["darwin", "", {}, "platform", "danger-full-access"],
  ["win32", "", {}, "platform", "WSL"],
])("%s, %s", (platform, stderr, settings: Record<string, string>, kind, hint) => {
  expect(diagnoseSandboxFailure(stderr, { ...createHost(settings), platform })).toMatchObject({
    kind,
    hint: expect.stringContaining(hint),
  });
});

test.each([
  ["unshare: write failed /proc/self/uid_map: Operation not permitted", RESTRICTED, "apparmor", "doctor --fix"],
  ["mount: layer/root: permission denied.\n  dmesg(1) may have more", RESTRICTED, "apparmor", "doctor --fix"],
  ["mount: layer/root: wrong fs type, bad option, bad superblock on root", RESTRICTED, "other", "RUNNER_SCRATCH"],
  ["mknod: layer/root/.env: Operation not permitted", RESTRICTED, "other", "RUNNER_SCRATCH"],
  ["launcher: 9: mount: not found", RESTRICTED, "other", "util-linux"],
  ["spawn unshare ENOENT", RESTRICTED, "other", "util-linux"],
  ["unshare: unshare failed: No space left on device", { "user.max_user_namespaces": "0" }, "sysctl", "=15000"],
  ["unshare: unshare failed: Operation not permitted", {}, "container", "seccomp=unconfined"],
])("no overlay: %s", (stderr, settings: Record<string, string>, kind, hint) => {
  const diagnosis = diagnoseOverlayFailure(stderr, createHost(settings));
  expect(diagnosis).toMatchObject({ kind, hint: expect.stringContaining(hint) });
  expect(diagnosis.cause + diagnosis.hint).not.toMatch(/\n|danger-full-access/);
});

test("the hint in a container says to change sysctl settings on the host", () => {
  const { kind, hint } = diagnoseSandboxFailure(NO_NAMESPACE, createHost(RESTRICTED, true));
  expect(kind).toBe("container");
  expect(hint).toMatch(/userns=0` on its host.*ubuntu-slim.*runs-on: ubuntu-latest.*danger-full-access/);
  expect(hint).not.toContain("doctor --fix");
});
