import fs from "node:fs";
import { CLI, type Project, writeFiles } from "./project.ts";

/**
 * Returns a mount point, and a wrapper that runs the CLI in a mount namespace with a tmpfs mounted there with `options`.
 * `setupScript` runs after the mount, with the mount point as $0.
 */
export function createPrivateMount({ root }: Project, options: string, setupScript = ":") {
  const disk = `${root}/disk`;
  fs.mkdirSync(disk);
  // A non-root user is mapped to root in the namespace, but cannot access the real root's scratch directory.
  const scratch = `export RUNNER_SCRATCH=\${RUNNER_SCRATCH:-${root}/scratch}`;
  const script = `mount -t tmpfs -o ${options} small "$0" || exit; ${setupScript}; ${scratch}; exec "$@"`;
  const args = [process.getuid!() === 0 ? "-m" : "-Urm", "sh", "-c", script, disk, process.execPath, CLI];
  writeFiles(root, {
    "wrapper.cjs": `const args = [...${JSON.stringify(args)}, ...process.argv.slice(2)];
      process.exitCode = require("child_process").spawnSync("unshare", args, { stdio: "inherit" }).status;`,
  });
  return { disk, program: `${root}/wrapper.cjs` };
}
