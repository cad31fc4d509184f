# shellcheck shell=bash
# PID 1 of a sandbox. No process inside can kill it, and the kernel kills every other process when it exits.
# It is bash because that takes 1 MB for each task, where Node would take 40.
# Argument: the maximum number of processes.
# It reads requests from stdin: a length of ten digits, then that many bytes of bash, which it runs in a subshell.
# It replies on stdout: the job's stderr, NUL, its exit code, NUL. An initial empty reply signals readiness.
# Its variables start with an underscore, so that they do not overwrite a task's.
echo 1000 >/proc/self/oom_score_adj
ulimit -c 0
ulimit -u "$1"
exec 2>/dev/null
set -m

# Kills a process and its descendants. Its group is not enough: some programs, such as `timeout`, start a new one.
kill_tree() {
  local list children child all=
  for list in /proc/"$1"/task/*/children; do
    read -r children <"$list"
    all+=" $children"
  done
  kill -KILL -- "$1" "-$1"
  for child in $all; do kill_tree "$child"; done
}

# The runner sends USR1 to kill the running job.
trap '_signalled=1; [[ $_job ]] && kill_tree "$_job"' USR1
printf '\0%d\0' 0
while read -r -N 10 _length && LC_ALL=C IFS='' read -r -N "$((10#$_length))" _request; do
  (set +m; eval "$_request") 2>&1 </dev/null &
  _job=$!
  # A signal makes `wait` return early, so wait again.
  until _signalled=; wait "$_job"; _code=$?; [[ ! $_signalled ]]; do :; done
  _job=
  printf '\0%d\0' "$_code"
done
