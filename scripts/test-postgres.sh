#!/usr/bin/env bash
# Runs the tests against a private PostgreSQL from conda-forge: 18, or the version that is the first argument, such as
# 14 or 16.4. Other arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

version=18
if [[ ${1:-} =~ ^[0-9]+(\.[0-9]+)?$ ]]; then
  version=$1
  shift
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/spoolgc
# For root the server runs as nobody, who cannot read root's home.
((EUID != 0)) || cache=/var/cache/spoolgc
prefix=$cache/postgres-$version

# Each program gets a script that runs it under emulation. They find each other by the name that -0 gives them.
install_emulated() {
  local program script
  CONDA_OVERRIDE_GLIBC=2.36 micromamba create -y -p "$prefix" -c conda-forge --platform linux-64 "postgresql=$version"
  mkdir -p "$prefix/emulated"
  for program in "$prefix"/bin/{postgres,initdb,psql,pg_*}; do
    script=$prefix/emulated/${program##*/}
    printf '#!/bin/bash\nexec qemu-x86_64 -L /usr/x86_64-linux-gnu -0 %q %q "$@"\n' "$script" "$program" >"$script"
    chmod +x "$script"
  done
}

if [[ ! -e $prefix/installed ]]; then
  command -v micromamba >/dev/null ||
    fail "micromamba is needed to get PostgreSQL $version from conda-forge. Install it, then try again."
  rm -rf "$prefix"
  if ! micromamba create -y -p "$prefix" -c conda-forge "postgresql=$version"; then
    [[ $(uname -s) == Linux && $(uname -m) != x86_64 ]] || fail "PostgreSQL $version could not be installed."
    echo "There is no PostgreSQL $version for this processor, so the one for x86-64 will be emulated." >&2
    install_emulated
  fi
  touch "$prefix/installed"
fi

export SPOOLGC_TEST_ENGINE=postgres SPOOLGC_TEST_POSTGRES_BIN=$prefix/bin
if [[ -d $prefix/emulated ]]; then
  need qemu-x86_64=qemu-user /usr/x86_64-linux-gnu/lib/libc.so.6=libc6-amd64-cross
  SPOOLGC_TEST_POSTGRES_BIN=$prefix/emulated
  # Under emulation the server is some twenty times slower.
  export SPOOLGC_TEST_PATIENCE=15
fi
unset SPOOLGC_TEST_POSTGRES

need_test_programs
need_node_modules
npm run build
"$SPOOLGC_TEST_POSTGRES_BIN/postgres" --version
exec node_modules/.bin/vitest run "$@"
