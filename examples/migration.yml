# Makes one change in many repositories of an organisation, with a pull request in each.
# The job's own token cannot write to them, so install a GitHub App there with the permissions listed below.
# Copy tasks/migration.yaml to .github/tasks/.
name: migration

on:
  schedule:
    - cron: "5 2 * * 1-5"
  workflow_dispatch:

permissions:
  contents: read

concurrency: migration

jobs:
  migrate:
    runs-on: ubuntu-latest
    timeout-minutes: 55 # an app's token expires after an hour
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: app
        uses: actions/create-github-app-token@v3
        with:
          app-id: ${{ vars.APP_ID }}
          private-key: ${{ secrets.APP_PRIVATE_KEY }}
          owner: ${{ github.repository_owner }} # every repository of the installation, which must include this one
          permission-contents: write
          permission-pull-requests: write
          permission-actions: read
          permission-checks: read
          permission-statuses: read
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/migration.yaml
          github-token: ${{ steps.app.outputs.token }}
          upload-artifact: false # it would show the other repositories' code to this one's readers
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
