# shellcheck shell=bash
# Updates the index from the working tree. Prints the id of its tree, a newline, and a pack of that tree's objects.
# No arguments. Stdin: the paths to update, each ending in NUL.
present=() absent=()
while IFS= read -r -d '' file; do
  if [[ -f $file || -L $file ]]; then present+=("$file"); else absent+=("$file"); fi
done
((${#absent[@]} == 0)) || printf '%s\0' "${absent[@]}" | git update-index --force-remove -z --stdin
((${#present[@]} == 0)) || printf '%s\0' "${present[@]}" | git update-index --add --replace -z --stdin
tree=$(git write-tree)
echo "$tree"
echo "$tree" | git pack-objects --revs --stdout --window=0 -q
