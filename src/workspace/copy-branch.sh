# Moves HEAD to a copy of its branch, with the same upstream, so that a commit moves no existing ref.
# Argument: the repository's directory.
set -e
cd "./$1"
git() { command git -c core.hooksPath=/dev/null "$@"; }

ref=$(git symbolic-ref --quiet HEAD) || exit 0
branch=${ref#refs/heads/}
# The copy keeps the branch's name as a prefix, for checks that enforce a naming convention.
copy=$branch-patch
while [[ $(git for-each-ref --count=1 "refs/heads/$copy") ]]; do copy+=-patch; done
if git show-ref --quiet --verify "$ref"; then git branch --copy -- "$branch" "$copy"; fi
git symbolic-ref HEAD "refs/heads/$copy"
