# Runs a batch every night, sharded across two jobs. Each task that changes something keeps one pull request.
# Copy tasks/docs.yaml to .github/tasks/.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write
  # To follow up on the CI of its pull requests:
  actions: read
  checks: read
  statuses: read

concurrency: nightly

jobs:
  tasks:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/runner@main
        with:
          tasks: .github/tasks/docs.yaml
          shard: ${{ matrix.shard }}/2
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}
