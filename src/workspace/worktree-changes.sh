# The git commands of WorktreeTracker. Arguments: the action, and the repository's directory.
# Stdin and stdout: paths in that repository, each terminated by NUL.
set -e
# A check may have removed a nested repository.
[[ -e ./$2.git ]] || exit 0
cd "./$2"
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.safecrlf=false -c core.splitIndex=false "$@"; }
index=$(git rev-parse --path-format=absolute --git-path index)
export GIT_INDEX_FILE=$index-runner

case $1 in
  start)
    # Git compares the index's modification time with those of its entries, so `cp` must preserve it.
    if [[ -e $index ]]; then cp -p "$index" "$GIT_INDEX_FILE"; fi
    # Git does not compare assume-unchanged and skip-worktree files. Those that exist are added again without the flag.
    git ls-files -z -v | { grep -az '^[hsS] ' || true; } | while IFS= read -r -d '' entry; do
      if [[ -f ${entry:2} ]]; then printf '%s\0' "${entry:2}"; fi
    done >"$GIT_INDEX_FILE-flagged"
    if [[ -s $GIT_INDEX_FILE-flagged ]]; then
      for option in --no-assume-unchanged --no-skip-worktree --add; do
        git update-index "$option" -z --stdin <"$GIT_INDEX_FILE-flagged"
      done
    fi
    # Otherwise each `list` would read every file that has a new modification time.
    git update-index -q --unmerged --refresh
    ;;
  list) git ls-files -z -t --modified --others --exclude-standard ;;
  accept) git update-index --remove --replace -z --stdin ;;
  remove) xargs -0 rm -rf -- ;;
  restore)
    git checkout-index --force --index -z --stdin
    cp -p "$GIT_INDEX_FILE" "$index"
    ;;
esac
