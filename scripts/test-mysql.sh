#!/usr/bin/env bash
# Runs the tests against a private MySQL from conda-forge: 8.4, or the version that is the first argument, such as
# 8.0.28 or 9.6. Other arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

[[ $(uname -s) == Linux ]] ||
  fail 'This script needs Linux. Elsewhere, start MySQL yourself and run npm test with SPOOLGC_TEST_MYSQL set.'

version=8.4
if [[ ${1:-} =~ ^[0-9]+(\.[0-9]+)+$ ]]; then
  version=$1
  shift
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/spoolgc
prefix=$cache/mysql-$version
empty_data=$cache/mysql-$version-data

mysqld=("$prefix/bin/mysqld" --no-defaults --user="$(id -un)" --innodb-use-native-aio=0 --skip-log-bin)
workers=()
if [[ $(uname -m) != x86_64 ]]; then
  # conda-forge builds these versions for x86-64 only.
  if command -v box64 >/dev/null; then
    # It is three times as fast as QEMU, but Debian 12 lacks it. InnoDB relies on x86's order of memory accesses.
    emulator=(env BOX64_LD_LIBRARY_PATH="$prefix/lib" BOX64_PREFER_EMULATED=1 BOX64_LOG=0
      BOX64_DYNAREC_STRONGMEM=3 BOX64_DYNAREC_WEAKBARRIER=0 BOX64_DYNAREC_FASTROUND=0 box64)
    export SPOOLGC_TEST_PATIENCE=5
  else
    need qemu-x86_64=qemu-user /usr/x86_64-linux-gnu/lib/libc.so.6=libc6-amd64-cross
    # QEMU is slowest at newer instructions, and even so the server is some twenty times slower.
    emulator=(qemu-x86_64 -cpu Westmere -L /usr/x86_64-linux-gnu)
    export SPOOLGC_TEST_PATIENCE=15
  fi
  # Spinning and instrumentation are costly under emulation.
  mysqld=("${emulator[@]}" "${mysqld[@]}"
    --innodb-log-writer-threads=OFF --innodb-sync-spin-loops=0 --performance-schema=OFF)
  workers=(--maxWorkers "$(nproc)")
  export CONDA_OVERRIDE_GLIBC=2.36
fi

if [[ ! -x $prefix/bin/mysqld ]]; then
  command -v micromamba >/dev/null ||
    fail "micromamba is needed to get MySQL $version from conda-forge. Install it, then try again."
  micromamba create -y -p "$prefix" -c conda-forge --platform linux-64 "mysql-server=$version"
fi

need_test_programs
need_node_modules
npm run build

run=$(mktemp -d -t spoolgc-mysql-XXXXXX)
pid=
clean_up() {
  # The data is thrown away, so a clean shutdown would only take time.
  [[ -z $pid ]] || { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
  rm -rf "$run"
}
trap clean_up EXIT
mkdir "$run/tmp"
mysqld+=(--datadir="$run/data" --tmpdir="$run/tmp" --log-error="$run/error.log")

# Initialising takes a minute under emulation, so later runs start from a copy.
if [[ -d $empty_data ]]; then
  cp -R "$empty_data" "$run/data"
else
  echo 'Initialising MySQL' >&2
  "${mysqld[@]}" --initialize-insecure || fail "MySQL could not initialise: $(cat "$run/error.log")"
  # A rename, so that no other run ever sees half a copy.
  cp -R "$run/data" "$empty_data.$$"
  mv -T "$empty_data.$$" "$empty_data" 2>/dev/null || rm -rf "$empty_data.$$"
fi

port=$(node -e "const s = net.createServer().listen(0, '127.0.0.1', () => {
  process.stdout.write(String(s.address().port));
  s.close();
})")
"${mysqld[@]}" --bind-address=127.0.0.1 --port="$port" --socket="$run/socket" --pid-file="$run/pid" \
  --mysqlx=0 --max-connections=500 --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=OFF &
pid=$!

deadline=$((SECONDS + 300))
until grep -qs 'ready for connections' "$run/error.log"; do
  kill -0 "$pid" 2>/dev/null && ((SECONDS < deadline)) || fail "MySQL did not start: $(cat "$run/error.log")"
  sleep 0.5
done

SPOOLGC_TEST_ENGINE=mysql SPOOLGC_TEST_MYSQL=mysql://root@127.0.0.1:$port \
  node_modules/.bin/vitest run "${workers[@]}" "$@"
