# shellcheck shell=bash
# One Redis node, and a cluster of three primaries. Neither saves to disk.

install_redis() {
    need redis-server redis-server
    # Tests start these two themselves.
    cached "$CACHE/redis-8" conda_install "$CACHE/redis-8" redis-server=8
    cached "$CACHE/valkey" conda_install "$CACHE/valkey" valkey-server
}

# launch_redis NAME PORT [OPTION...]
launch_redis() {
    launch "$1" KILL redis-server --bind 127.0.0.1 --port "$2" --save '' "${@:3}"
    await "$1" redis-cli -p "$2" ping
}

start_redis() {
    local port
    port=$(free_port)
    launch_redis redis "$port"
    variable REDIS_URL "redis://127.0.0.1:$port"
    variable REDIS_8_SERVER "$CACHE/redis-8/bin/redis-server"
    variable VALKEY_SERVER "$CACHE/valkey/bin/valkey-server"
}

install_redis_cluster() {
    install_redis
}

cluster_is_ok() {
    [[ $(redis-cli -p "$1" cluster info) == *cluster_state:ok* ]]
}

start_redis_cluster() {
    local ports=() port
    for _ in 1 2 3; do
        port=$(free_port)
        ports+=("$port")
        launch_redis "redis-$port" "$port" --cluster-enabled yes --cluster-port "$(free_port)" \
            --cluster-config-file "nodes-$port.conf"
    done
    prepare create redis-cli --cluster create "${ports[@]/#/127.0.0.1:}" --cluster-yes
    for port in "${ports[@]}"; do
        await "redis-$port" cluster_is_ok "$port"
    done
    variable REDIS_CLUSTER_URL "redis://127.0.0.1:${ports[0]}"
}
