prompt: The tests fail. Find the cause in the code and fix it.
checks: npm test
run_if: checks_fail
changes:
  required: true
  deny: [test, .github, package.json]
publish:
  push: true
  pull_request: true
