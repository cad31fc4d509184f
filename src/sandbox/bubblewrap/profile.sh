# shellcheck shell=sh
# Replaces /etc/profile. Some systems reset PATH there, so `bash -l` would lose the job's tools. On the host the
# user's profile would restore them, but the sandbox's home is empty. No arguments.
runner_path=$PATH
# shellcheck source=/dev/null
. /run/runner/io/host-profile
case ":$PATH:" in
  *":$runner_path:"*) ;;
  *) export PATH="$runner_path:$PATH" ;;
esac
unset runner_path
