import { quoteShellWord } from "../lib/shell-quote.ts";
import type { ShellJob } from "./sandbox.ts";

/** Linux's MAX_ARG_STRLEN, which includes the terminating NUL. */
const MAX_ARGUMENT_BYTES = 128 << 10;
/** With the command in its arguments, the shell would match its own `pkill -f` pattern and be killed. */
const MATCHES_COMMAND_LINES = /\bp(kill|grep)\b/;
/** Differs from `bash -c` only by the `eval` in syntax errors and the extra `+` in traces. */
const EVAL_STDIN = 'IFS= read -r -d "" BASH_EXECUTION_STRING; exec </dev/null; eval "$BASH_EXECUTION_STRING"';

/** Builds the job that runs `command` under a new `bash -c` in `cwd`, with no input and with stderr on stdout. */
export function buildCommandJob(command: string, cwd: string): Pick<ShellJob, "script" | "input"> {
  const source = command.replaceAll("\0", "");
  const changeDirectory = `exec 2>&1; cd -- ${quoteShellWord(cwd)} || exit; unset OLDPWD SHLVL`;
  const startBash = `${changeDirectory}; exec -a bash "$BASH" --norc -c --`;
  const isArgument = Buffer.byteLength(source) < MAX_ARGUMENT_BYTES && !MATCHES_COMMAND_LINES.test(source);
  return isArgument
    ? { script: `${startBash} ${quoteShellWord(source)} </dev/null` }
    : { script: `${startBash} ${quoteShellWord(EVAL_STDIN)}`, input: source };
}
