# Reviews each pull request, and fails on a finding of high severity or above.
name: review

on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review]

permissions:
  contents: write # required to resolve the threads of fixed findings; with `read` they stay open
  pull-requests: write

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    if: ${{ !github.event.pull_request.draft }}
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          review: high
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
