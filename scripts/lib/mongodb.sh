# shellcheck shell=bash
# MongoDB as a replica set of one, which change streams need.

MONGODB_PREFIX=$CACHE/mongodb-8

install_mongodb() {
    cached "$MONGODB_PREFIX" conda_install "$MONGODB_PREFIX" mongodb=8
    install_jars
}

start_mongodb() {
    local port
    port=$(free_port)
    mkdir data
    launch mongodb KILL "$MONGODB_PREFIX/bin/mongod" --dbpath data --bind_ip 127.0.0.1 --port "$port" \
        --nounixsocket --replSet rs0 --oplogSize 256 --wiredTigerCacheSizeGB 0.25 \
        --setParameter diagnosticDataCollectionEnabled=false
    await mongodb grep -q 'Waiting for connections' mongodb.log
    prepare initiate "${JAVA[@]}" -XX:TieredStopAtLevel=1 "$SCRIPTS/java/MongoCommands.java" \
        "mongodb://127.0.0.1:$port/?directConnection=true" admin \
        <<<"{replSetInitiate: {_id: 'rs0', members: [{_id: 0, host: '127.0.0.1:$port'}]}}"
    await mongodb grep -q 'Transition to primary complete' mongodb.log
    variable MONGODB_URL "mongodb://127.0.0.1:$port/?replicaSet=rs0"
}
