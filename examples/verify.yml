# Tests whether the checks detect each pull request's change, whoever wrote it. It needs no API key.
# Setup and the checks come from `defaults` in the base branch's runner.yaml.
name: verify

on: pull_request

permissions:
  contents: read
  pull-requests: write # for the comment; annotations and the job summary need no permission

concurrency:
  group: verify-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: OWNER/runner@main
        with:
          verify: true
          # To fail the job for a change that the checks do not verify:
          # require: verified
