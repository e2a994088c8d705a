#!/usr/bin/env bash
# An INSERT whose trigger queues a procedure that takes 2 s. Usage: run.sh HOST PORT USER DATABASE
# The database must not have the example's tables yet. A password goes in MYSQL_PWD, and then in SPOOLGC_STORE too.
set -euo pipefail
here=$(dirname "$0")
cli=$here/../../dist/src/cli/main.js
export SPOOLGC_STORE=${SPOOLGC_STORE:-mysql://$3@$1:$2/$4}
client=(mariadb --no-defaults --host="$1" --port="$2" --user="$3" --batch --skip-column-names "$4")
sql() { "${client[@]}" --execute="$1"; }
spoolgc() { node "$cli" "$@"; }
until_it_is() {
  for _ in $(seq 300); do [[ $(sql "$2") == "$1" ]] && return || sleep 0.1; done
  echo "Gave up waiting for: $2" >&2
  return 1
}

spoolgc init >/dev/null
spoolgc broker enable >/dev/null
"${client[@]}" <"$here/schema.sql"
spoolgc broker activate make_invoice

node "$cli" daemon --schedule '* * * * * *' --log-level warn &
trap 'kill $! && wait' EXIT

sql "SET @start = NOW(3);
     INSERT INTO orders VALUES (1042, 'Example Ltd');
     SELECT CONCAT('The INSERT returned after ', TIMESTAMPDIFF(MICROSECOND, @start, NOW(3)) DIV 1000, ' ms. Invoices: ', COUNT(*))
     FROM invoices"

until_it_is 1 'SELECT COUNT(*) FROM invoices'
sql "SELECT CONCAT('The procedure has run. Invoice for order ', order_id) FROM invoices"

until_it_is 0 'SELECT COUNT(*) FROM spoolgc_spool'
spoolgc report | sed -n 1p
