# shellcheck shell=bash
# Prints the git-ignored files in the repository's index, as after `git add -f`, NUL-terminated.
# No arguments.
git -c core.fsmonitor=false ls-files -z -ci --exclude-standard || true
