#!/usr/bin/env bash
# Installs what is missing, then checks formatting, lints, builds and tests. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

# What the tests run, as PROGRAM=DEBIAN_PACKAGE.
# Some tests start a server of their own even if SPOOLGC_TEST_MYSQL names one.
need mariadbd=mariadb-server-core mariadb=mariadb-client-core chromium=chromium promtool=prometheus
need_node_modules

npm run format:check
npm run lint
npm run build
exec node_modules/.bin/vitest run "$@"
