# shellcheck shell=bash
# Prints the patch between two commits, with paths relative to the workspace root, or nothing if the new one is missing.
# Arguments: the repository's directory, the old commit ("" for the empty tree), and the new commit.
cd "./$1" || exit
git rev-parse -q --verify "$3" >/dev/null || exit 0
old=${2:-$(git hash-object -t tree /dev/null)} new=$3

# A commit has only the pointer of an LFS file, and its content is deleted with the workspace.
mapfile -d '' lfs_files < <(
  git diff-tree -r -z --name-only --no-renames --diff-filter=d "$old" "$new" | git check-attr -z --stdin filter |
    while IFS= read -r -d '' file && read -r -d '' _ && read -r -d '' filter; do
      if [[ $filter == lfs ]]; then printf '%s\0' "$file"; fi
    done
)
if ((${#lfs_files[@]})); then
  set -eo pipefail
  index=$(git rev-parse --path-format=absolute --git-path index-lfs)
  GIT_INDEX_FILE=$index git read-tree "$new"
  for file in "${lfs_files[@]}"; do
    mode=$(git --literal-pathspecs ls-tree "$new" -- "$file")
    id=$(git cat-file --filters "$new:$file" | git hash-object -w --stdin)
    GIT_INDEX_FILE=$index git update-index --cacheinfo "${mode%% *},$id,$file"
  done
  new=$(GIT_INDEX_FILE=$index git write-tree)
fi
exec git diff-tree -r --patch --binary --full-index --no-renames --ignore-submodules --src-prefix="a/$1" --dst-prefix="b/$1" \
  "$old" "$new"
