# shellcheck shell=sh
# Runs on the host, in a sandbox's directory: mounts the overlays in ./fstab, then execs bubblewrap.
# Bubblewrap's own --overlay is missing in Ubuntu 24.04, and lacks `volatile`.
# Arguments: the size of the executor's source, then the whiteouts to create. A size of 0 only tests the mounts.
# Bubblewrap's arguments come on descriptor 3, and the executor's source on stdin.
# Exit code 97 means that overlays do not work here.
size=$1
shift
[ "$size" = 0 ] || [ -p io/pipe0 ] || mkfifo io/pipe0 &
for file; do mknod "$file" c 0 0 || exit 97; done
[ ! -s fstab ] || mount --all --no-mtab --no-canonicalize --internal-only --fstab fstab || exit 97
[ "$size" != 0 ] || exit 0
wait
# Without --norc, bash would infer an ssh session from its socket stdin, and source a ~/.bashrc written by a command.
# Commands can see this command line, so it has no words that `pgrep -f` might match.
exec bwrap --args 3 -- bash --norc -c "LC_ALL=C read -r -N $size; eval \"\$REPLY\""
