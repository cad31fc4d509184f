# Commits the files' current content without running hooks.
# Argument: the repository's directory. Stdin: NUL-terminated paths relative to it.
set -e
cd "./$1"
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.safecrlf=false "$@"; }

git update-index --add --remove --replace -z --stdin
tree=$(git write-tree --missing-ok)
commit_tree() { git commit-tree --no-gpg-sign -m "The change to check" "$@" "$tree"; }
if ! commit=$(commit_tree -p HEAD); then
  # A root commit is allowed only if HEAD is unborn.
  git rev-parse --quiet --verify HEAD && exit 1
  commit=$(commit_tree)
fi
git update-ref HEAD "$commit"
