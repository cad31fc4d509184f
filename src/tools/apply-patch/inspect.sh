# shellcheck shell=bash
# Arguments: absolute paths.
# Prints "KIND" or "KIND link" for each path, then "DEVICE:INODE SIZE" for each that resolves to a regular file.
files=()
for path; do
  if [ -f "$path" ]; then kind="file"; files+=("$path")
  elif [ -d "$path" ]; then kind=directory
  elif [ -e "$path" ]; then kind=special
  else kind=missing
  fi
  if [ -L "$path" ]; then echo "$kind link"; else echo "$kind"; fi
done
# The second stat is BSD's.
[ ${#files[@]} = 0 ] || stat -L -c '%d:%i %s' "${files[@]}" 2>/dev/null || stat -L -f '%d:%i %z' "${files[@]}"
