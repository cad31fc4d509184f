# When the workflow "ci" fails on main, reports the cause in one issue. A flaky failure is rerun once.
# Copy tasks/diagnose-ci.yaml to .github/tasks/.
name: diagnose-ci

on:
  workflow_run:
    workflows: [ci]
    branches: [main]
    types: [completed]

permissions:
  actions: write # `read` is sufficient without `publish.rerun`
  contents: read
  issues: write
  pull-requests: read

concurrency: diagnose-ci

jobs:
  diagnose:
    if: >-
      github.event.workflow_run.conclusion == 'failure' &&
      github.event.workflow_run.head_repository.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          fetch-depth: 20
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/diagnose-ci.yaml
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
