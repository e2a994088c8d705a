#!/usr/bin/env bash
# Installs what is missing, then checks formatting, lints, builds and tests. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

# Fails if any of these background jobs did, once all have ended.
wait_for() {
  local job status=0
  for job in "$@"; do wait "$job" || status=$?; done
  return "$status"
}

# What may call apt stays in the foreground, where sudo can ask for a password. If it fails, the rest still ends first.
trap wait EXIT

need_npm_packages &
packages=$!
need_test_programs
wait_for "$packages"

# The linter takes as long as the other two together, and compiling SQLite as long as all three.
npm run lint &
lint=$!
npm run format:check && npm run build &
build=$!
need_sqlite_binding
wait_for "$lint" "$build"

exec node_modules/.bin/vitest run "$@"
