# shellcheck shell=bash
# Prints the input paths that a repository ignores. Argument: its directory. Stdin and stdout: NUL-terminated paths.
cd "./$1" || exit
# Exit code 1 means that none is ignored.
GIT_WORK_TREE=. git check-ignore --no-index -z --stdin || [ $? = 1 ]
