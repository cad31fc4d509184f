# Applies the linter's automatic fixes, then runs a task for each rule that still fails.
name: lint-autofix
transform: ruff check --fix --exit-zero
checks: pytest
publish:
  pull_request:
    title: Apply ruff's own fixes
---
name: lint-rule
needs: lint-autofix
for_each: ruff check --output-format json | jq -r '.[].code' | sort -u
prompt: Fix every violation of the ruff rule {{ item }}. Do not silence it, and change nothing else.
checks:
  - ruff check --select {{ item }}
  - pytest
changes: { required: true }
limits: { cost: 1 }
publish:
  pull_request:
    title: Fix the violations of {{ item }}
