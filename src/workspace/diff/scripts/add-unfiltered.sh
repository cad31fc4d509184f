# shellcheck shell=bash
# Adds a file to the index without conversion. It is for a file that git rejects: one that violates its
# `working-tree-encoding`, or that a process is rewriting. No arguments. Stdin: the NUL-terminated path.
set -o pipefail
IFS= read -r -d '' file
# shellcheck disable=SC2002 # With a path, git would mmap the file, and crash if it is truncated.
if ! id=$(cat "./$file" | git hash-object -w --stdin); then
  [[ ! -e $file ]] && exec git update-index --force-remove -- "$file"
  exit 1
fi
[[ -x $file ]] && mode=100755 || mode=100644
exec git update-index --add --replace --cacheinfo "$mode,$id,$file"
