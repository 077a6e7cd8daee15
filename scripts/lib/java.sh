# shellcheck shell=bash
# The jars of Kafka, Connect and Debezium, as scripts/java/pom.xml names them.

JARS=$CACHE/jars-$(sha256sum <"$SCRIPTS/java/pom.xml" | cut -c-12)
# shellcheck disable=SC2034 # used by the files that start Java programs
JAVA=(java -cp "$JARS/*" -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.showDateTime=true)

install_jars() {
    need javac default-jdk-headless
    need mvn maven
    cached "$JARS" mvn --batch-mode --quiet --file "$SCRIPTS/java/pom.xml" \
        dependency:copy-dependencies -DoutputDirectory="$JARS"
}
