# Merges the base into a pull request when a maintainer comments "/conflicts", and resolves the merge conflicts.
# Copy tasks/conflicts.yaml to .github/tasks/, and runner.yaml to the root.
name: conflicts

on:
  # GitHub starts no `pull_request` workflow while there are conflicts.
  issue_comment:
    types: [created]

permissions:
  contents: write
  pull-requests: write

jobs:
  merge:
    # The Action also requires the comment's author to have write access, and refuses a fork.
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/conflicts')
    concurrency:
      group: conflicts-${{ github.event.issue.number }}
      queue: max # by default, anybody's comment would cancel the pending job
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: OWNER/runner@main
        with:
          command: /conflicts
          tasks: .github/tasks/conflicts.yaml
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
