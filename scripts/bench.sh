#!/usr/bin/env bash
# Installs what is missing, builds, and runs the benchmark. Arguments go to bench/main.ts.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

need mariadbd=mariadb-server-core mariadb=mariadb-client-core
need_node_modules
need_postgres
if [[ " $* " != *' --no-outsiders '* && " $* " != *' --rehearse '* ]]; then
  need pt-archiver=percona-toolkit
  [[ -d bench/peers/postgres/node_modules ]] || npm ci --prefix bench/peers/postgres --no-audit --no-fund
fi
npm run --silent build
exec node --import tsx bench/main.ts "$@"
