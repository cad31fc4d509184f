# shellcheck shell=bash
# Prints the stashes, oldest first, then the branches and detached commits that HEAD lacks. Each line is
# `stash|branch <commit> <base commit> <name>`.
# Arguments: the repository's directory, and a Unix timestamp. Older commits are skipped.
cd "./$1" || exit 0
[[ -e .git ]] || exit 0
git log -g --format='%ct %H %gs' refs/stash -- | sed -n '1!G;h;$p' | while read -r time id name; do
  if ((time >= $2)); then echo "stash $id $(git rev-parse "$id^") $name"; fi
done
{
  git for-each-ref --format='%(committerdate:unix) %(objectname) %(refname:short)' refs/heads
  git log -g --since="@$2" --format=%gs HEAD -- | sed -nE 's/^checkout: moving from ([0-9a-f]{40,}) to .*/\1/p' |
    while read -r id; do git log -1 --format='%ct %H %h' "$id" --; done
} | while read -r time id name; do
  ((time >= $2)) || continue
  base=$(git merge-base HEAD "$id") || base=$(git hash-object -t tree /dev/null)
  if [[ $base != "$id" ]]; then echo "branch $id $base $name"; fi
done
exit 0
