// Differential test: a command's output and exit code are those of a new `bash -c` on the host.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import { expect, test } from "@jest/globals";
import { buildCommandJob } from "../../src/sandbox/command-job.ts";
import { useProjects } from "../support/project.ts";
import { launchTestSandbox } from "./support.ts";

const project = useProjects();

/** These behave the same when the command is too long for an argument. */
const COMMANDS = [
  'echo "[$!] [$REPLY] [$OLDPWD] $0 $# $? $- $SHLVL $BASH_SUBSHELL $((SECONDS > 2)) [$BASH_SOURCE] [$COPROC]"',
  "echo $LINENO\n\necho $LINENO; f() { echo $LINENO $FUNCNAME; caller; }\nf",
  "no-such-program\ncd /no/such/directory",
  "set -u; echo $unset; echo unreachable",
  "echo ${unset?is required}",
  "set -e; false && true",
  "set -e; (exit 3); echo unreachable",
  "trap 'echo exiting $?' EXIT; trap 'echo error' ERR; false; exit 4",
  "trap; set -o; shopt; declare -F; alias; jobs; umask",
  "grep -E '^Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd",
  "read line; echo $? [$line]; readlink /proc/self/fd/0",
  "sleep 0 & wait; return; break",
  "shopt -s expand_aliases; alias greet='echo hello'\ngreet",
  "printf '%s|' 'a\\b' \"it's\" é $'\\x01' \\\n end",
  "echo ${#BASH_EXECUTION_STRING} | tr 0-9 x | cut -c1",
];
const SHORT_COMMANDS = [
  "echo before\nif",
  "set -x; echo traced",
  'echo "$BASH_EXECUTION_STRING"; compgen -v',
  "sh -c 'kill -TERM $$'",
  "cat <<END\nunterminated",
  "-x",
  "",
];
const ARGUMENT_LIMIT = 128 << 10;

function runOnHost(command: string, env: Record<string, string>, outputFile: string) {
  const fd = fs.openSync(outputFile, "w");
  const { status, signal } = spawnSync("bash", ["-c", "--", command], { cwd: "/", env, stdio: ["ignore", fd, fd] });
  fs.closeSync(fd);
  return { code: signal ? 128 + os.constants.signals[signal] : status, output: fs.readFileSync(outputFile, "utf8") };
}

test.each(["workspace-write", "danger-full-access"] as const)("commands behave as under bash -c (%s)", async (mode) => {
  const fixture = project();
  await using sandbox = await launchTestSandbox(fixture, { mode });
  const run = (command: string) => sandbox.run(buildCommandJob(command, "/"));
  const env = await sandbox.readEnvironment();
  for (const name of ["SHLVL", "OLDPWD", "_"]) delete env[name];

  for (const command of [...COMMANDS, ...SHORT_COMMANDS]) {
    const expected = { command, ...runOnHost(command, env, `${fixture.root}/expected`) };
    expect({ command, ...(await run(command)) }).toEqual(expected);
    if (!COMMANDS.includes(command)) continue;
    expect({ command, ...(await run(`${command} #`.padEnd(ARGUMENT_LIMIT, "x"))) }).toEqual(expected);
  }
  expect(await run("echo fits #".padEnd(ARGUMENT_LIMIT - 1, "x"))).toEqual({ code: 0, output: "fits\n" });
  expect(await run("echo $RANDOM $RANDOM")).not.toEqual(await run("echo $RANDOM $RANDOM"));
});
