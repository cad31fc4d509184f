# yaml-language-server: $schema=../../schemas/task.schema.json
# `npm run demo` runs this with recorded replies. The bug in bills/ is intentional.
prompt: A table's payments sometimes add up to a cent more or less than its bill. Find the cause and fix it.
cwd: tasks/demo/bills
checks: node --test
run_if: checks_fail
changes:
  required: true
  allow: [tasks/demo/bills]
  deny: ["**/*.test.js"]
