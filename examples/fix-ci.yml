# When the workflow "ci" fails, reads its logs and fixes the cause.
# Commits to the branch's pull request, or opens one if there is none.
# Copy tasks/fix-ci.yaml to .github/tasks/.
name: fix-ci

on:
  workflow_run:
    workflows: [ci]
    types: [completed]

permissions:
  actions: read # to read the CI logs
  contents: write
  pull-requests: write

concurrency: fix-ci-${{ github.event.workflow_run.head_branch }}

jobs:
  fix:
    if: >-
      github.event.workflow_run.conclusion == 'failure' &&
      github.event.workflow_run.head_repository.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.workflow_run.head_branch }}
          persist-credentials: false
      - run: npm ci --ignore-scripts
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/fix-ci.yaml
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
