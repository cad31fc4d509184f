# shellcheck shell=bash
# Applies a patch to the index, then writes the files that it changes into the working tree.
# Argument: the id of the index's tree, if the patch removes a file from it. Stdin: the patch.
git apply --cached --whitespace=nowarn
patched=$(git write-tree)
# Git removes the files that the index has and the new tree lacks.
[[ ! $1 ]] || git read-tree "$1"
exec git read-tree --reset -u "$patched"
