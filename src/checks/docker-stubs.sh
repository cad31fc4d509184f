# Installs a fake Docker client and a fake daemon inside the sandbox. Each use appends a line to DIRECTORY/calls.
# Arguments: DIRECTORY, the client's exit code, and the path of node.
set -e
directory=$1
mkdir -p "$directory"
: >"$directory/calls"
for name in docker docker-compose; do
  # These subcommands need no daemon, so the real client runs them.
  printf '#!/bin/bash\ncase " $* " in *" config "* | *" --version "*) exec %q "$@" ;; esac\necho client >>%q\nexit %d\n' \
    "$(command -v "$name" || echo false)" "$directory/calls" "$2" >"$directory/$name"
  chmod +x "$directory/$name"
done
NODE_OPTIONS='' "$3" -e '
  const directory = process.argv[1];
  require("net").createServer((socket) => {
    require("fs").appendFileSync(directory + "/calls", "daemon\n");
    socket.destroy();
  }).listen(directory + "/docker.sock");
' "$directory" >/dev/null 2>&1 &
until [ -S "$directory/docker.sock" ] || ! kill -0 $!; do sleep 0.05; done
