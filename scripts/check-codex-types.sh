#!/usr/bin/env bash
# Type-checks the events against @openai/codex-sdk. It is only unpacked, because installing it adds a 400 MB binary.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar -xzf "$scratch/$(npm pack --silent --pack-destination "$scratch" @openai/codex-sdk@0.169.0)" -C "$scratch"
cat > "$scratch/tsconfig.json" <<JSON
{
  "extends": "$PWD/tsconfig.json",
  "compilerOptions": { "types": [], "paths": { "@openai/codex-sdk": ["./package/dist/index.d.ts"] } },
  "include": ["$PWD/test/transcript/codex-sdk.check.ts"]
}
JSON
npx tsc -p "$scratch"
