# The agent's job has a read-only token. The job with the write token runs none of the pull request's code.
# Copy tasks/fix-tests.yaml to .github/tasks/.
name: split

on: pull_request

permissions: {}

concurrency:
  group: split-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  run:
    permissions:
      contents: read
      pull-requests: read
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: npm ci --ignore-scripts
      - uses: OWNER/runner@main
        with:
          mode: run
          tasks: .github/tasks/fix-tests.yaml
          openai-api-key: ${{ secrets.OPENAI_API_KEY }}

  publish:
    needs: run
    if: ${{ !cancelled() }}
    permissions:
      contents: write
      pull-requests: write
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: OWNER/runner@main
        with:
          mode: publish
          tasks: .github/tasks/fix-tests.yaml
