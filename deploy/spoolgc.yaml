# A config file for `spoolgc daemon --config /etc/spoolgc/spoolgc.yaml`. Add --check to try it.
# Relative paths start from this file's folder, and ${NAME} is a variable of the environment.
listen: 9464

# An option at the top is the default for every store.
schedule: '*/10 * * * * *'

stores:
  local: /var/lib/spoolgc/local.db
  acme:
    address: postgres://spoolgc@db.example.com/acme
    password: ${ACME_PASSWORD}
    rate: 5000
    jobs:
      purge: '30 2 * * *'
