# Removes the results of configure checks from each CMakeCache.txt, because CMake never repeats a cached check.
# The user's options and CMake's own entries stay. Stdin: the git-ignored paths to search, NUL-terminated.
while IFS= read -r -d '' ignored; do
  find "./$ignored" -name node_modules -prune -o -type f -name CMakeCache.txt -print0
done 2>/dev/null | while IFS= read -r -d '' cache; do
  # An entry's help text precedes it, on lines that start with two slashes.
  entries=$(awk '/^\/\// { help = help $0 "\n"; next }
    !/^[^=]*:INTERNAL=/ || /^CMAKE_/ { print help $0 }
    { help = "" }' "$cache") && printf '%s\n' "$entries" >"$cache"
  # `configure_file` does not rewrite an unchanged file, so a stale one cannot be found by its modification time.
  # The Makefile generator lists these files, and configures again if one is missing.
  (
    cd "${cache%/*}" || exit
    sed -n '/^set(CMAKE_MAKEFILE_PRODUCTS/,/)$/s/^  "\(.*\)"$/\1/p' CMakeFiles/Makefile.cmake | grep -v 'CMakeFiles/' |
      tr '\n' '\0' | git check-ignore -z --stdin | xargs -0r rm -f --
  ) 2>/dev/null
done
true
