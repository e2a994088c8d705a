#!/usr/bin/env bash
# Runs the tests against a private Galera cluster of three nodes. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh
source scripts/galera.sh

need_test_programs
need_node_modules
npm run build
SPOOLGC_TEST_ENGINE=mysql exec node_modules/.bin/vitest run "$@"
