# shellcheck shell=bash
# Prints the id of a blob that has the agent's changes to a file, without setup's. If they conflict, it has both.
# Arguments: the file's blob ids in the starting tree, after setup, and now.
cd "${GIT_INDEX_FILE%/*}" || exit
for id; do git cat-file blob "$id" >"merge-$id"; done
git merge-file -q -p "merge-$1" "merge-$2" "merge-$3" >merged && git hash-object -w --no-filters merged || echo "$3"
