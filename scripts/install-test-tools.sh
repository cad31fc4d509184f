#!/usr/bin/env bash
# Installs the missing programs that the lint, the integration tests and the end-to-end tests need. Run `npm ci` first.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH

# The Debian packages that provide each program.
declare -A packages_by_program=(
  [cargo]=cargo
  [cc]="gcc libc6-dev"
  [chromium]=chromium
  [cmake]=cmake
  [firefox-esr]=firefox-esr
  [git-lfs]=git-lfs
  [go]=golang-go
  [make]=make
  [python3]=python3
  # The redis-server package starts a service. redis-tools has the same executable under another name, and does not.
  [redis-server]=redis-tools
  [shellcheck]=shellcheck
)

is_installed() {
  command -v "$1" >/dev/null && return
  # Other distributions name the browsers differently.
  case $1 in
    chromium) is_installed chromium-browser || is_installed google-chrome ;;
    firefox-esr) is_installed firefox ;;
    *) return 1 ;;
  esac
}

missing_packages=()
for program in "${!packages_by_program[@]}"; do
  is_installed "$program" && continue
  read -ra packages <<<"${packages_by_program[$program]}"
  missing_packages+=("${packages[@]}")
done

if ((${#missing_packages[@]} > 0)); then
  echo "Installing ${missing_packages[*]}" >&2
  sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo -n)
  "${sudo[@]}" apt-get update >/dev/null
  "${sudo[@]}" apt-get install -y --no-install-recommends "${missing_packages[@]}" >/dev/null
fi
is_installed redis-server || ln -s "$(command -v redis-check-rdb)" node_modules/.bin/redis-server

# GitHub runs the Action on Node 24. This is the executable that npm's `node` package installs.
node_prefix=node_modules/.cache/node-24
if [ ! -x "$node_prefix/node_modules/.bin/node" ]; then
  npm install --silent --no-save --prefix "$node_prefix" "node-linux-$(node -p process.arch)@24"
fi
