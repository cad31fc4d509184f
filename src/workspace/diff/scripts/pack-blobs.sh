# shellcheck shell=bash
# Prints a pack of the input blobs that exist in a repository, or nothing if there is no repository.
# Argument: the repository's directory. Stdin: blob ids, one per line.
cd "./$1" && [[ -e .git ]] || exit 0
git cat-file --batch-check='%(objecttype) %(objectname)' | sed -n 's/^blob //p' | git pack-objects --stdout --window=0 -q
