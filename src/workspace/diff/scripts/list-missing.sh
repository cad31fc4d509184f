# shellcheck shell=bash
# Prints the input paths that do not exist. No arguments. Stdin and stdout: NUL-terminated paths.
while IFS= read -r -d '' file; do
  [[ -e $file || -L $file ]] || printf '%s\0' "$file"
done
