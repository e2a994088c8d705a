# Installs what a Galera cluster on loopback needs. Source this file after install.sh.

need mariadbd=mariadb-server-core mariadb=mariadb-client-core /usr/lib/galera/libgalera_smm.so=galera-4 \
  rsync=rsync lsof=lsof ss=iproute2

# The state transfer scripts come with mariadb-server, which would also install a service. So it is only unpacked.
unpacked=${XDG_CACHE_HOME:-$HOME/.cache}/spoolgc/mariadb-server
if [[ ! -d $unpacked ]]; then
  download=$(mktemp -d)
  (cd "$download" && apt-get download mariadb-server && dpkg -x mariadb-server_*.deb files)
  mkdir -p "$(dirname "$unpacked")"
  mv "$download/files" "$unpacked"
  rm -r "$download"
fi
export SPOOLGC_GALERA_SCRIPTS=$unpacked/usr/bin
