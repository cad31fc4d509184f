# Sets the modification time of tracked files to one current timestamp.
# Argument: a glob for the files. Stdin: the directories in which to match it, NUL-terminated.
# Files with a filter, such as git-lfs's, are skipped, because git would report them as modified.
timestamp=$(mktemp) || exit
while IFS= read -r -d '' directory; do
  (
    cd "./$directory" || exit
    git ls-files -z -- ":(glob,attr:!filter)$1" | xargs -0r touch -c -h -r "$timestamp" --
    # Plumbing commands such as `git diff-index` compare the index's timestamps.
    git -c core.fsmonitor=false update-index -q --refresh
  )
done >/dev/null 2>&1
rm -f "$timestamp"
