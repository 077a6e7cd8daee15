# shellcheck shell=bash
# One Kafka node in KRaft mode, and a Connect worker with Debezium.

install_kafka() {
    install_jars
    need curl curl
}

start_kafka() {
    local port controller
    port=$(free_port)
    controller=$(free_port)
    cat "$SCRIPTS/java/kafka.properties" - >kafka.properties <<EOF
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
advertised.listeners=PLAINTEXT://127.0.0.1:$port
controller.quorum.voters=1@127.0.0.1:$controller
log.dirs=$PWD/data
EOF
    prepare format "${JAVA[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format \
        --config kafka.properties --cluster-id "ifnewer-$port"
    launch kafka KILL "${JAVA[@]}" -Xms512m -Xmx1g kafka.Kafka kafka.properties
    await kafka grep -q 'Kafka Server started' kafka.log
    variable KAFKA_BROKERS "127.0.0.1:$port"
    variable KAFKA_CLASSPATH "$JARS/*"
}

install_connect() {
    install_kafka
}

start_connect() {
    local url
    url=http://127.0.0.1:$(free_port)
    # shellcheck source=/dev/null
    source "$DIR/kafka/env"
    cat "$SCRIPTS/java/connect.properties" - >connect.properties <<EOF
bootstrap.servers=$KAFKA_BROKERS
listeners=$url
offset.storage.file.filename=$PWD/offsets
EOF
    launch connect KILL "${JAVA[@]}" -Xmx1g org.apache.kafka.connect.cli.ConnectStandalone connect.properties
    await connect curl --fail --noproxy '*' --max-time 5 "$url/health"
    variable CONNECT_URL "$url"
}
