# shellcheck shell=bash
# Prints the input directories that contain a recently written file at any depth, or that cannot be traversed.
# Argument: the earliest write time, in Unix seconds. Stdin and stdout: NUL-terminated paths with a trailing slash.
while IFS= read -r -d '' directory; do
  full_path=./${directory%/}
  # The full path may be too long for one system call, so it is resolved in two steps.
  if ! found=$(cd -P "${full_path%/*}" && find "./${full_path##*/}" ! -type d -newerct "@$1" -printf x -quit) || [[ $found ]]; then
    printf '%s\0' "$directory"
  fi
done
