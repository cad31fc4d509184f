prompt: CI failed. Find the cause from its logs, and fix it in the code. If the code is not the cause, give up and say what is.
context: [ci]
checks: npm test
changes:
  required: true
  deny: [.github]
publish:
  push: true
  pull_request: true
