# Answers "/runner why does this fail?", and acts on "/runner fix the lint": with a commit on a pull request, and with a
# new pull request on an issue. Copy runner.yaml too, which installs the packages and names the checks.
name: command

on:
  issues:
    types: [opened]
  issue_comment:
    types: [created]
  pull_request_review_comment:
    types: [created]
  pull_request_review:
    types: [submitted]

permissions:
  actions: read # for a follow-up, which continues from the last command's artifact
  contents: write
  issues: write
  pull-requests: write

jobs:
  command:
    if: contains(github.event.comment.body || github.event.review.body || github.event.issue.body, '/runner')
    concurrency:
      group: command-${{ github.event.issue.number || github.event.pull_request.number }}
      queue: max # by default, a new command cancels the pending one
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      # On a pull request the Action fetches the code, and runs it only in the sandbox.
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
