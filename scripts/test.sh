#!/usr/bin/env bash
# Installs what is missing, then checks formatting, lints, builds and tests. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

need_test_programs
need_node_modules

npm run format:check
npm run lint
npm run build
exec node_modules/.bin/vitest run "$@"
