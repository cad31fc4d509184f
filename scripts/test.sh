#!/usr/bin/env bash
# Installs the test dependencies, bundles, and runs the tests. Arguments are passed to jest.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d node_modules/jest ] || npm ci
bash scripts/install-test-tools.sh ||
  echo "Some programs could not be installed. The tests that need them will fail." >&2
npm run --silent bundle
# The tests use the real sandbox, and report whatever this cannot repair.
OPENAI_API_KEY='' OPENAI_BASE_URL='' node dist/cli.js doctor --fix || true
ACTION_NODE=$PWD/node_modules/.cache/node-24/node_modules/.bin/node npm run --silent jest -- "$@"
