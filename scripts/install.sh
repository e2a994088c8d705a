# Functions that install what the test scripts need. Source this file from the repository's root.

# Debian keeps servers here, off an ordinary user's PATH.
PATH="$PATH:/usr/sbin"

fail() {
  echo "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Takes PROGRAM=PACKAGE pairs and installs the Debian package of each program that is missing.
# An absolute path in place of a program stands for a file that must exist.
need() {
  local pair program packages=()
  for pair in "$@"; do
    program=${pair%%=*}
    [[ $program == /* && -e $program ]] || command -v "$program" >/dev/null || packages+=("${pair#*=}")
  done
  ((${#packages[@]})) || return 0

  command -v apt-get >/dev/null ||
    fail "Install your system's equivalent of these Debian packages, then try again: ${packages[*]}"
  ((EUID == 0)) || command -v sudo >/dev/null ||
    fail "Run this as root, then try again: apt-get install ${packages[*]}"
  echo "Installing ${packages[*]}" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}"
}

# Some tests start a server of their own, even if SPOOLGC_TEST_MYSQL names one.
need_test_programs() {
  need mariadbd=mariadb-server-core mariadb=mariadb-client-core mariadb-dump=mariadb-client \
    chromium=chromium promtool=prometheus openssl=openssl prlimit=util-linux jq=jq curl=curl python3=python3
  need_postgres
  need_pgbouncer
}

# Debian's package would create a cluster and serve it on port 5432. The tests want only the programs.
need_postgres() {
  if compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null; then return; fi
  local setting=/etc/postgresql-common/createcluster.d/spoolgc.conf
  command -v apt-get >/dev/null || fail 'Install PostgreSQL 14 or later, with initdb on the PATH, then try again.'
  need pg_createcluster=postgresql-common
  echo 'create_main_cluster = false' | as_root install -D -m 644 /dev/stdin "$setting"
  (
    trap 'as_root rm "$setting"' EXIT
    need initdb=postgresql
  )
}

# Debian's package starts a service. One that was there before is left alone.
need_pgbouncer() {
  if command -v pgbouncer >/dev/null; then return; fi
  need pgbouncer=pgbouncer
  as_root invoke-rc.d pgbouncer stop || true
  as_root update-rc.d pgbouncer disable || true
}

need_node_modules() {
  need_npm_packages
  need_sqlite_binding
}

need_npm_packages() {
  command -v npm >/dev/null || fail 'Install Node 20.19 or later, with npm, then try again.'
  # Install scripts are put off, so that a compiler is installed only if it turns out to be needed.
  local flags=(--ignore-scripts --include=dev --no-audit --no-fund)
  if [[ ! -d node_modules ]]; then
    npm ci "${flags[@]}"
  elif [[ package-lock.json -nt node_modules/.package-lock.json ]] || ! npm ls >/dev/null 2>&1; then
    # Unlike `npm ci`, this keeps what is already there, such as the compiled SQLite binding.
    npm install --no-save "${flags[@]}"
  fi
}

need_sqlite_binding() {
  node -e "new (require('better-sqlite3'))(':memory:')" 2>/dev/null && return

  # Without nodedir, node-gyp downloads headers that the machine already has.
  local prefix
  prefix=$(node -p "path.resolve(process.execPath, '../..')")
  [[ ! -f $prefix/include/node/node.h ]] || export npm_config_nodedir=${npm_config_nodedir:-$prefix}

  # node-gyp compiles one file at a time unless told otherwise.
  local -x JOBS=${JOBS:-max}

  echo 'Building better-sqlite3, which takes a minute or two if it must compile' >&2
  npm rebuild better-sqlite3 2>/dev/null && return
  need python3=python3 make=make g++=g++
  npm rebuild better-sqlite3
}
