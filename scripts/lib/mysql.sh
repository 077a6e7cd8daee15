# shellcheck shell=bash
# MySQL and MariaDB with a row binlog and GTIDs. The user root needs no password.

MYSQL_PREFIX=$CACHE/mysql-8.4
MYSQL_CLIENT=$MYSQL_PREFIX/bin/mysql

install_mysql() {
    cached "$MYSQL_PREFIX" conda_install "$MYSQL_PREFIX" mysql-server=8.4 mysql-client=8.4
}

# launch_binlog_server NAME PORT PROGRAM [OPTION...]
launch_binlog_server() {
    launch "$1" KILL "$3" --no-defaults --user="$(id -un)" --datadir="$PWD/data" \
        --bind-address=127.0.0.1 --port="$2" --socket=server.sock --server-id=1 \
        --log-bin=binlog --binlog-format=ROW --sync-binlog=0 --innodb-flush-log-at-trx-commit=0 \
        --character-set-server=utf8mb4 --default-time-zone=+00:00 --skip-performance-schema "${@:4}"
    await "$1" "$MYSQL_CLIENT" --no-defaults --host=127.0.0.1 --port="$2" --user=root --execute='SELECT 1'
    variable MYSQL_CLIENT "$MYSQL_CLIENT"
}

start_mysql() {
    local port mysqld=$MYSQL_PREFIX/bin/mysqld
    port=$(free_port)
    prepare initialize "$mysqld" --no-defaults --initialize-insecure --user="$(id -un)" --datadir="$PWD/data"
    launch_binlog_server mysql "$port" "$mysqld" --gtid-mode=ON --enforce-gtid-consistency=ON --mysqlx=OFF
    variable MYSQL_URL "mysql://root@127.0.0.1:$port"
}

# The core packages hold the programs without a system service. MySQL's client serves both servers.
install_mariadb() {
    need mariadbd mariadb-server-core mariadb-client-core
    install_mysql
}

start_mariadb() {
    local port
    port=$(free_port)
    prepare initialize mariadb-install-db --no-defaults --datadir="$PWD/data" --force \
        --auth-root-authentication-method=normal --skip-test-db
    launch_binlog_server mariadb "$port" /usr/sbin/mariadbd
    variable MARIADB_URL "mysql://root@127.0.0.1:$port"
}
