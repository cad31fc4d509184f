#!/usr/bin/env bash
# Runs the task in tasks/demo on recorded responses. It needs no API key, installation or build.
set -euo pipefail
cd "$(dirname "$0")/.."

# Without a key, doctor skips the endpoint check. If it cannot repair the sandbox, the task prints a hint.
OPENAI_API_KEY='' OPENAI_BASE_URL='' node dist/cli.js doctor --fix || true

cat <<'TEXT'

A test fails in tasks/demo/bills, and tasks/demo/lost-cent.yaml asks for a fix.
No model is called: the replies are recorded, and were written by a model.
The sandbox, the tools, the checks and the diff are real.

TEXT

out=$(mktemp -d -t runner-demo-XXXXXX)
node dist/cli.js batch tasks/demo/lost-cent.yaml --replay tasks/demo/recording --out "$out"

for file in message.md changes.patch; do
  printf '\n--- %s ---\n%s\n' "$file" "$(cat "$out/lost-cent/$file")"
done

cat <<'TEXT'

Your checkout is unchanged. To give the same task to a live model:
  OPENAI_API_KEY=... node dist/cli.js batch tasks/demo/lost-cent.yaml
TEXT
