# shellcheck shell=bash
# PostgreSQL with logical decoding. The user postgres needs no password.

# The newest of Debian's installed versions, which are not on PATH.
postgres_bin() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1 | xargs -r dirname
}

install_postgres() {
    [[ -n $(postgres_bin) ]] || apt_install postgresql
}

start_postgres() {
    local port bin as_owner=()
    port=$(free_port)
    bin=$(postgres_bin)
    mkdir data
    # PostgreSQL refuses to run as root.
    if ((EUID == 0)); then
        chown postgres: data
        as_owner=(setpriv --reuid postgres --regid postgres --clear-groups)
    fi
    prepare initdb "${as_owner[@]}" "$bin/initdb" --pgdata data --username postgres --auth trust \
        --encoding UTF8 --locale C --no-sync
    # QUIT, unlike KILL, takes the backends and the shared memory with it.
    launch postgres QUIT "${as_owner[@]}" "$bin/postgres" -D data -h 127.0.0.1 -p "$port" -k '' \
        -c wal_level=logical -c max_replication_slots=64 -c max_wal_senders=64 \
        -c max_connections=200 -c fsync=off -c timezone=UTC
    await postgres "$bin/pg_isready" --host 127.0.0.1 --port "$port" --username postgres
    variable POSTGRES_URL "postgresql://postgres@127.0.0.1:$port/postgres"
}
