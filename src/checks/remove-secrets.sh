# Removes the lines that contain a secret from the files that setup wrote. A line that the starting commit has is kept.
# Arguments: the task's start in Unix time, the starting commit (or ""), and extended regular expressions for the secret.
# Stdin: the checkout's files to search, each terminated by NUL.
since=$1 head=$2 patterns=("${@:3}")
# Patterns reach grep through a pipe, since other users can read a process's arguments.
print_patterns() { printf '%s\n' "${patterns[@]}"; }

mapfile -d '' candidates
mapfile -d '' -O "${#candidates[@]}" candidates < <(
  find "$HOME" /tmp /var/tmp -xdev -maxdepth 4 -samefile . -prune -o -type f -size -256k -newerct "@$since" -print0
)
files=()
for ((index = 0; index < ${#candidates[@]}; index += 200)); do
  mapfile -d '' -O "${#files[@]}" files < <(grep -lIsE --null -f <(print_patterns) -- "${candidates[@]:index:200}")
done
((${#files[@]})) || exit 0

committed=${head:+$(print_patterns | git grep -hIE -f - "$head" --)}
for file in "${files[@]}"; do
  saved=$(grep -aE -f <(print_patterns) -- "$file" | grep -avxF -f <(printf '%s\n' "$committed")) || continue
  # The period preserves trailing newlines.
  rest=$(grep -avxF -f <(printf '%s\n' "$saved") -- "$file"; echo .)
  mode=$(stat -L -c %a -- "$file")
  # This fails only for a host file, which setup cannot have written either.
  [[ -w $file ]] || chmod u+w -- "$file" || continue
  printf %s "${rest%.}" >"$file" || exit
  chmod "$mode" -- "$file" || true
done
