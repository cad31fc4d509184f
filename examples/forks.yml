# Reviews a pull request, also one from a fork, each time a maintainer comments "/review".
# The job checks out nothing. The Action fetches the fork's code itself, and only the sandbox reads it.
name: forks

on:
  # Public repositories block `pull_request_target` by default, and a fork's `pull_request` job gets no secrets.
  issue_comment:
    types: [created]

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    # The Action also requires the comment's author to have write access.
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/review')
    concurrency:
      group: forks-${{ github.event.issue.number }}
      queue: max # by default, anybody's comment would cancel the pending job
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: OWNER/runner@main
        with:
          command: /review
          review: true
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
