# Opens one pull request for each open Dependabot alert, and closes it if the alert goes away.
# Copy tasks/alerts.yaml to .github/tasks/.
name: alerts

on:
  schedule:
    - cron: "41 4 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write
  vulnerability-alerts: read # for `alerts: code_scanning`, use `security-events: read`
  actions: read # this and the next two read the CI results of the pull requests
  checks: read
  statuses: read

concurrency: alerts

jobs:
  sweep:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/alerts.yaml
          upload-artifact: false # it would show the alerts to everyone who can read the repository
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
