# shellcheck shell=bash
# Prints the input paths that exist in a commit. Argument: the commit id. Stdin and stdout: NUL-terminated paths.
while IFS= read -r -d '' file; do
  if git rev-parse -q --verify "$1:$file" >/dev/null; then printf '%s\0' "$file"; fi
done
