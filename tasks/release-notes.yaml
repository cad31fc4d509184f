# yaml-language-server: $schema=../schemas/task.schema.json
# Weekly. The notes are in the task's message.md.
prompt: |
  Draft release notes from the commits of the last seven days. Read the diffs, not only the subjects.
  Group what users will notice under Added, Changed and Fixed, put anything that breaks a task file, a flag or an
  output format first, and leave out the rest. If nothing is left, say so in one line.
sandbox: read-only
effort: low
limits: { time: 10m, cost: 1 }
