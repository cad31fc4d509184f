# Lists the regular files that were modified after a time, except those of installed packages.
# Argument: the time, in seconds since the epoch. Stdin: the paths to search. Each path ends in NUL, on stdout too.
# shellcheck disable=SC2016 # The inner shell expands the parameters.
xargs -0r bash -c \
  'find "$@" \( -name node_modules -o -name site-packages \) -prune -o -type f -newermt "@$0" -print0' "$1" 2>/dev/null
true
