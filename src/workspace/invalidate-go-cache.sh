# Removes from Go's build cache what `go help cache` and `go help test` do not guarantee to be current.
# Argument: the cache directory. Stdin: the project's Go, assembly and SWIG files, NUL-terminated.
[[ -d $1 ]] || exit 0
# As `go clean -testcache`: a cached test result does not depend on the files that the test's subprocesses read.
rm -rf "$1/testexpire.txt"
date +%s%N >"$1/testexpire.txt"
# As `go clean -cache`: the key of a package omits what cgo, SWIG and the assembler read outside its directory.
imports_c='^[[:space:]]*(import[[:space:](]*)?"C"[[:space:]]*($|[);/])'
includes_path='^[[:space:]]*(#[[:space:]]*include[[:space:]]*"[^"]*/|%module)'
if [[ $(xargs -0r grep -lsE -e "$imports_c" -e "$includes_path" --) ]]; then
  rm -rf "$1"/[0-9a-f][0-9a-f]
fi
