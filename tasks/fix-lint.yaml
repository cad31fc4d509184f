# yaml-language-server: $schema=../schemas/task.schema.json
# Nightly. Calls no model while lint and the type check pass.
prompt: |
  The linter or the type checker reports problems. Fix their causes in the code.
  Do not silence a rule, add a cast or change behaviour to make a report go away.
setup:
  run: test -d node_modules || npm ci --ignore-scripts --prefer-offline --no-audit
  # Allows the public registry that npm is configured to use. The agent itself gets no network.
  network: "*"
checks:
  - npm run lint
  - npm run typecheck
run_if: checks_fail
changes:
  allow: [src, test, scripts]
limits: { time: 15m, cost: 2 }
publish:
  pull_request:
    title: Fix lint and type errors
