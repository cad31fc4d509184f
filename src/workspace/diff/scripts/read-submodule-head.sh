# shellcheck shell=bash
# Prints a submodule's HEAD, and on a second line the oldest commit since the starting one, if there is one. Prints
# nothing if HEAD does not descend from the starting commit, or if that oldest commit is old or was fetched.
# Arguments: the submodule's directory, its starting commit, and the task's start in Unix time.
cd "./$1" && [[ -e .git ]] && git merge-base --is-ancestor "$2" HEAD || exit 0
read -r time oldest < <(git rev-list --timestamp --topo-order --reverse "$2..HEAD")
if [[ $oldest ]] && { ((time < $3)) || [[ $(git for-each-ref --contains "$oldest" refs/remotes) ]]; }; then exit 0; fi
git rev-parse HEAD
echo "$oldest"
