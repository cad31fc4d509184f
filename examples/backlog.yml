# Triages the issues that have the label needs-triage. An issue is paid for again only after a person changes it.
# Copy tasks/backlog.yaml to .github/tasks/.
name: backlog

on:
  schedule:
    - cron: "23 6 * * *"
  workflow_dispatch:

permissions:
  contents: write # records the finished issues under refs/runner/
  issues: write
  pull-requests: read

concurrency: backlog

jobs:
  triage:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/backlog.yaml
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
