# shellcheck shell=bash
# Prints the files in a repository's index, NUL-terminated. Argument: the repository's directory.
cd "./$1" || exit 0
git -c core.fsmonitor=false ls-files -z || true
