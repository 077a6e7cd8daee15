# shellcheck shell=bash
# One Kafka node in KRaft mode, and a Connect worker with Debezium.

install_kafka() {
    install_jars
    need curl curl
    need openssl openssl
}

# certify NAME OPTION...: makes NAME.key and NAME.pem.
certify() {
    prepare certify openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
        -subj "/CN=$1" -keyout "$1.key" -out "$1.pem" "${@:2}"
}

make_certificates() {
    local signed=(-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE)
    certify ca
    certify broker "${signed[@]}" -addext "subjectAltName=IP:127.0.0.1,IP:127.0.0.2"
    certify client "${signed[@]}"
    cat broker.key broker.pem >keystore.pem
}

# sasl_settings LISTENER PASSWORD
sasl_settings() {
    local prefix=listener.name.$1 modules=org.apache.kafka.common.security
    cat <<EOF
$prefix.plain.sasl.jaas.config=$modules.plain.PlainLoginModule required \
    user_reader="$2" user_limited="$2";
$prefix.scram-sha-256.sasl.jaas.config=$modules.scram.ScramLoginModule required;
$prefix.scram-sha-512.sasl.jaas.config=$modules.scram.ScramLoginModule required;
$prefix.oauthbearer.sasl.jaas.config=$modules.oauthbearer.OAuthBearerLoginModule required \
    unsecuredLoginStringClaim_sub="broker";
EOF
}

start_kafka() {
    local name listeners="" password=open-sesame
    local -A ports
    for name in PLAINTEXT CONTROLLER SSL MTLS SASL_PLAINTEXT SASL_SSL RELAYED; do
        ports[$name]=$(free_port)
        while [[ $listeners == *:${ports[$name]}* ]]; do ports[$name]=$(free_port); done
        listeners+=${listeners:+,}$name://127.0.0.1:${ports[$name]}
    done
    make_certificates
    # Clients reach RELAYED through whatever a test runs at its advertised address.
    cat "$SCRIPTS/java/kafka.properties" - >kafka.properties <<EOF
listeners=$listeners
advertised.listeners=${listeners/RELAYED:\/\/127.0.0.1/RELAYED://127.0.0.2}
controller.quorum.voters=1@127.0.0.1:${ports[CONTROLLER]}
log.dirs=$PWD/data
ssl.keystore.location=$PWD/keystore.pem
ssl.truststore.location=$PWD/ca.pem
$(for name in sasl_plaintext sasl_ssl relayed; do sasl_settings "$name" "$password"; done)
EOF
    prepare format "${JAVA[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format \
        --config kafka.properties --cluster-id "ifnewer-${ports[PLAINTEXT]}" \
        --add-scram "SCRAM-SHA-256=[name=reader,password=$password]" \
        --add-scram "SCRAM-SHA-512=[name=reader,password=$password]"
    serve_kafka
    variable KAFKA_BROKERS "127.0.0.1:${ports[PLAINTEXT]}"
    for name in SSL MTLS SASL_PLAINTEXT SASL_SSL RELAYED; do
        variable "KAFKA_$name" "127.0.0.1:${ports[$name]}"
    done
    variable KAFKA_PASSWORD "$password"
    variable KAFKA_CERTIFICATES "$PWD"
    variable KAFKA_CLASSPATH "$JARS/*"
}

serve_kafka() {
    launch kafka KILL "${JAVA[@]}" -Xms512m -Xmx1g kafka.Kafka kafka.properties
    await kafka grep -q 'Kafka Server started' kafka.log
}

revive_kafka() {
    # The broker cannot register again until its last session has run out.
    printf '%s\n' broker.session.timeout.ms=2000 broker.heartbeat.interval.ms=250 >>kafka.properties
    serve_kafka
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
