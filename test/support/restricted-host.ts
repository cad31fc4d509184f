// Simulates an Ubuntu host whose AppArmor policy denies `unshare`, without reading or changing the real settings.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { APPARMOR_SETTING } from "../../src/sandbox/bubblewrap/diagnose.ts";
import { readText, writeFiles } from "./project.ts";

interface RestrictedHostOptions {
  /** By default bubblewrap is allowed, as in Ubuntu's AppArmor profile for it. */
  deniesBubblewrap?: boolean;
  isContainer?: boolean;
  sudoFails?: boolean;
}

export function createRestrictedHost(
  root: string,
  { deniesBubblewrap, isContainer, sudoFails }: RestrictedHostOptions = {},
) {
  const directory = `${root}/host`;
  const createDenyingStub = (name: string, message: string) => {
    const realPath = execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
    return `grep -q 0 ${directory}/setting && exec ${realPath} "$@"; echo "${name}: ${message}" >&2; exit 1`;
  };
  const programs = {
    unshare: createDenyingStub("unshare", "write failed /proc/self/uid_map: Operation not permitted"),
    ...(deniesBubblewrap && { bwrap: createDenyingStub("bwrap", "setting up uid map: Permission denied") }),
    sudo: 'shift; exec "$@"',
    // Root runs sysctl without sudo, so the sysctl stub records the call and simulates the failure.
    sysctl: `echo "$*" >> ${directory}/ran; ${sudoFails ? "echo refused >&2; exit 1" : `echo 0 > ${directory}/setting`}`,
  };
  const files = {
    [`/proc/sys/${APPARMOR_SETTING.replace(".", "/")}`]: `${directory}/setting`,
    "/run/.containerenv": `${directory}/${isContainer ? "setting" : "absent"}`,
    "/.dockerenv": `${directory}/absent`,
    "/proc/self/mountinfo": `${directory}/absent`,
  };
  writeFiles(directory, {
    setting: "1\n",
    ran: "",
    "preload.cjs": `const fs = require("fs"), files = ${JSON.stringify(files)};
      for (const name of ["existsSync", "readFileSync"]) {
        const real = fs[name];
        fs[name] = (file, ...rest) => real(files[file] ?? file, ...rest);
      }`,
  });
  fs.mkdirSync(`${directory}/bin`);
  for (const [name, script] of Object.entries(programs)) {
    fs.writeFileSync(`${directory}/bin/${name}`, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }
  return {
    env: { PATH: `${directory}/bin:${process.env.PATH}`, NODE_OPTIONS: `--require ${directory}/preload.cjs` },
    /** Lists the arguments of each `sysctl` call so far. */
    listSysctlCalls: () => readText(directory, "ran").split("\n").filter(Boolean),
  };
}
