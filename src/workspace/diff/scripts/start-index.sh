# shellcheck shell=bash
# Creates a new index. With the argument "tree", prints the id of its tree.
# Stdin: the entries, for `update-index --index-info`.
[[ ! -e $GIT_INDEX_FILE ]] || rm -rf "$GIT_INDEX_FILE"
[[ $1 ]] || exec git update-index -z --index-info
git update-index -z --index-info
exec git write-tree --missing-ok
