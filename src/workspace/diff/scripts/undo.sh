# shellcheck shell=bash
# Reverts a patch in the index and the working tree. No arguments. Stdin: the patch.
patched=$(git write-tree)
git apply --cached --reverse --whitespace=nowarn
start=$(git write-tree)
git read-tree "$patched"
exec git read-tree --reset -u "$start"
