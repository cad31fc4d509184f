# The functions that strict.ts inserts calls to. They are defined in the shell of a check or a setup command.

# Fails if the preceding list failed, which exits wherever `set -e` would exit for a simple command.
runner_list() {
  local status=$?
  if ((status)) && [[ $- == *e* ]]; then echo "[runner: line $1 failed with exit code $status]" >&2; fi
  return "$status"
}

# Runs after a reader in a pipeline. If the reader stopped early, as `head` does, this discards the rest of its input,
# so that the writer can reach its own exit code. It runs in the background, since bash waits for the writer anyway and
# a daemon may keep the pipe open for longer. After 1 GiB the writer gets SIGPIPE, which counts as a failure.
runner_drain() {
  local status=$?
  head -c 1073741824 <&0 >/dev/null 2>&1 &
  return "$status"
}

# Fails if a command of the preceding pipeline failed. Arguments: the pipeline's line number, a digit for each command
# that is 1 for an endless writer, then the commands' exit codes.
runner_pipeline() {
  local line=$1 endless=$2 status failed=0
  shift 2
  for status; do
    # 141 is SIGPIPE.
    if ((status != 0)) && [[ $status != 141 || $endless != 1* ]]; then failed=$status; fi
    endless=${endless:1}
  done
  if ((${!#} != 0)); then return "${!#}"; fi
  if ((failed)); then echo "[runner: the pipeline on line $line ended with exit codes $*]" >&2; fi
  return "$failed"
}
