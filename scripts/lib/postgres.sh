# shellcheck shell=bash
# PostgreSQL with logical decoding. The user postgres needs no password.

# The newest of Debian's installed versions, which are not on PATH.
postgres_bin() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1 | xargs -r dirname
}

install_postgres() {
    [[ -n $(postgres_bin) ]] || apt_install postgresql
}

# PostgreSQL refuses to run as root.
AS_OWNER=()
((EUID != 0)) || AS_OWNER=(setpriv --reuid postgres --regid postgres --clear-groups)

start_postgres() {
    free_port >port
    mkdir data
    ((EUID != 0)) || chown postgres: data
    prepare initdb "${AS_OWNER[@]}" "$(postgres_bin)/initdb" --pgdata data --username postgres \
        --auth trust --encoding UTF8 --locale C --no-sync
    serve_postgres
    variable POSTGRES_URL "postgresql://postgres@127.0.0.1:$(<port)/postgres"
    variable PGHOST 127.0.0.1
    variable PGPORT "$(<port)"
    variable PGUSER postgres
    # The psql on PATH is a wrapper that is slow to start.
    variable POSTGRES_CLIENT "$(postgres_bin)/psql"
}

serve_postgres() {
    local port bin
    port=$(<port)
    bin=$(postgres_bin)
    # QUIT, unlike KILL, takes the backends and the shared memory with it.
    launch postgres QUIT "${AS_OWNER[@]}" "$bin/postgres" -D data -h 127.0.0.1 -p "$port" -k '' \
        -c wal_level=logical -c max_replication_slots=64 -c max_wal_senders=64 \
        -c max_connections=200 -c fsync=off -c timezone=UTC
    await postgres "$bin/pg_isready" --host 127.0.0.1 --port "$port" --username postgres
}

revive_postgres() {
    # A killed server counts as running until it is reaped.
    rm -f data/postmaster.pid
    serve_postgres
}
