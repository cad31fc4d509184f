# Labels each new issue, and replies with duplicates and missing information.
# Copy tasks/triage.yaml to .github/tasks/.
name: triage

on:
  issues:
    types: [opened]

permissions:
  contents: read
  issues: write
  pull-requests: read

jobs:
  triage:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/triage.yaml
          allow-users: "*" # anyone's issue starts a run, so the task is read-only and has a low cost limit
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
