#!/usr/bin/env bash
# The long fault run. Arguments go to test/torture/main.ts.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh
source scripts/galera.sh

need prlimit=util-linux
need_postgres
need_node_modules
npm run --silent build
exec node --import tsx test/torture/main.ts "$@"
