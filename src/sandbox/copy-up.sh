# Replaces directories with copies of themselves. Arguments: their paths, which may be globs.
# Skips any path that is not a directory in this checkout.
IFS=
# shellcheck disable=SC2048
for directory in $*; do
  [[ -d $directory && ! -L $directory ]] || continue
  directory=$(realpath -- "$directory")
  [[ $directory == "$(pwd -P)"/* && $directory/ != */.git/* ]] || continue
  copy=$(mktemp -d "${directory%/*}/.runner-XXXXXX") || continue
  if cp -aT "$directory" "$copy"; then
    # If part of it cannot be removed, such as a mount point, the rest is restored.
    { rm -rf "$directory" && mv -T "$copy" "$directory"; } || cp -anT "$copy" "$directory"
  fi
  rm -rf "$copy"
done 2>/dev/null
true
