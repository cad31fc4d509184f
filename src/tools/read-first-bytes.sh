# shellcheck shell=bash
# Prints the start of a regular file. Arguments: the file, and the maximum number of bytes.
[[ -f $1 ]] || { echo "There is no such file." >&2; exit 1; }
exec head -c "$2" <"$1"
