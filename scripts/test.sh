#!/usr/bin/env bash
# Installs what is missing, then checks formatting, lints, builds and tests. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

need_test_programs
need_node_modules

# The linter takes as long as the other two together.
npm run lint &
lint=$!
status=0
npm run format:check && npm run build || status=$?
wait "$lint" || status=$?
((status == 0)) || exit "$status"

exec node_modules/.bin/vitest run "$@"
