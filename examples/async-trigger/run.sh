#!/usr/bin/env bash
# An INSERT whose trigger queues a procedure that takes 2 s. Usage: run.sh ADDRESS
# The database must not have the example's tables yet.
set -euo pipefail
here=$(dirname "$0")
cli=$here/../../dist/src/cli/main.js
export SPOOLGC_STORE=${1:-}

if [[ $SPOOLGC_STORE =~ ^postgres(ql)?:// ]]; then
  schema=$here/postgres.sql
  client=(psql --no-psqlrc --quiet --no-align --tuples-only --set=ON_ERROR_STOP=1 "$SPOOLGC_STORE")
  start='SELECT clock_timestamp() AS start \gset'
  elapsed="round(1000 * extract(epoch FROM clock_timestamp() - :'start'))"
elif [[ $SPOOLGC_STORE =~ ^(mysql|mariadb)://([^:@]+)(:([^@]*))?@([^:/]+)(:([0-9]+))?/([^?]+) ]]; then
  schema=$here/mysql.sql
  part=("${BASH_REMATCH[@]}")
  export MYSQL_PWD=${MYSQL_PWD:-${part[4]}}
  client=(mariadb --no-defaults --host="${part[5]}" --port="${part[7]:-3306}" --user="${part[2]}" --batch --skip-column-names "${part[8]}")
  start='SET @start = NOW(3);'
  elapsed='TIMESTAMPDIFF(MICROSECOND, @start, NOW(3)) DIV 1000'
else
  echo 'Usage: run.sh postgres://USER@HOST/DATABASE, or run.sh mysql://USER@HOST/DATABASE' >&2
  exit 2
fi

sql() { "${client[@]}" <<<"$1"; }
spoolgc() { node "$cli" "$@"; }
until_it_is() {
  for _ in $(seq 300); do [[ $(sql "$2") == "$1" ]] && return || sleep 0.1; done
  echo "Gave up waiting for: $2" >&2
  return 1
}

spoolgc init >/dev/null
spoolgc broker enable >/dev/null
"${client[@]}" <"$schema"
spoolgc broker activate make_invoice

node "$cli" daemon --schedule '* * * * * *' --log-level warn &
trap 'kill $! && wait' EXIT

sql "$start
     INSERT INTO orders VALUES (1042, 'Example Ltd');
     SELECT CONCAT('The INSERT returned after ', $elapsed, ' ms. Invoices: ', COUNT(*)) FROM invoices"

until_it_is 1 'SELECT COUNT(*) FROM invoices'
sql "SELECT CONCAT('The procedure has run. Invoice for order ', order_id) FROM invoices"

until_it_is 0 'SELECT COUNT(*) FROM spoolgc_spool'
spoolgc report | sed -n 1p
