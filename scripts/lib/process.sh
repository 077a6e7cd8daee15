# shellcheck shell=bash
# Launches, awaits and stops server processes. Each has NAME.pid and NAME.log in its service's folder.

READY_TIMEOUT_SECONDS=180

free_port() {
    perl -MIO::Socket::INET -e \
        'print IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1")->sockport'
}

# variable NAME VALUE
variable() {
    printf "export %s='%s'\n" "$1" "${2//\'/\'\\\'\'}"
}

# When a live process started; empty if there is none. It tells our process from a later one with its id.
start_time() {
    sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }' || true
}

# launch NAME STOP_SIGNAL COMMAND...
launch() {
    setsid "${@:3}" </dev/null >"$1.log" 2>&1 &
    echo "$! $2 $(start_time $!)" >"$1.pid"
}

running() {
    local pid started
    read -r pid _ started <"$1"
    [[ -n $started && $(start_time "$pid") == "$started" ]]
}

all_running() {
    local file
    for file in "$1"/*.pid; do
        running "$file" || return 1
    done
}

fail_with_log() {
    tail -n 30 "$1.log" >&2
    die "$1 $2; its log is $PWD/$1.log"
}

# prepare NAME COMMAND...: runs a step that precedes a server, showing its output only if it fails.
prepare() {
    "${@:2}" >"$1.log" 2>&1 || fail_with_log "$1" failed
}

# await NAME COMMAND...: retries the command until it succeeds, as long as the process lives.
await() {
    local deadline=$((SECONDS + READY_TIMEOUT_SECONDS))
    until "${@:2}" >/dev/null 2>&1; do
        running "$1.pid" || fail_with_log "$1" exited
        ((SECONDS < deadline)) || fail_with_log "$1" "was not ready in $READY_TIMEOUT_SECONDS s"
        sleep 0.1
    done
}

stop_all() {
    local file pid signal
    for file in "$1"/*.pid; do
        [[ -e $file ]] || continue
        running "$file" || continue
        read -r pid signal _ <"$file"
        kill -s "$signal" "$pid"
        while running "$file"; do sleep 0.05; done
    done
}

# kill_with_children NAME: SIGKILL, as if the machine had lost its processes but not its files.
kill_with_children() {
    local pid children
    running "$1.pid" || die "$1 is not running"
    read -r pid _ <"$1.pid"
    kill -s STOP "$pid"
    mapfile -t children < <(grep -lsxE "PPid:\s+$pid" /proc/[0-9]*/status | cut -d/ -f3)
    for pid in "${children[@]}" "$pid"; do
        kill -s KILL "$pid"
        while [[ -n $(start_time "$pid") ]]; do sleep 0.02; done
    done
}
