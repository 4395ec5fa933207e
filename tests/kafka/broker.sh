#!/usr/bin/env bash
# Runs a single-node Apache Kafka on 127.0.0.1. Needs Java 17 and Maven, which fetches the jars.
#
#   broker.sh start PORT   returns once the broker answers
#   broker.sh stop PORT    keeps its data, which the next start on that port finds again
#   broker.sh erase PORT   stops it, and removes its data
#
# With KAFKA_SECURE_PORT set, a new broker also listens there, with TLS and the SASL login
# alice / alice-secret. Its trust store is target/kafka/PORT/trust.p12, with the password store-secret.
set -euo pipefail
source "$(dirname "$0")/../process.sh"
here=$(cd "$(dirname "$0")" && pwd)
[[ $# == 2 && $2 =~ ^[0-9]+$ ]] || { echo "usage: $0 start|stop|erase PORT" >&2; exit 2; }
port=$2
jars=$here/../../target/kafka/lib
home=$here/../../target/kafka/$port

is_running() {
  [[ -f $home/pid ]] && ps -o stat=,args= -p "$(cat "$home/pid")" | grep -q '^[^Z].*kafka\.Kafka'
}

kafka() { java -Xmx512m -XX:TieredStopAtLevel=1 -cp "$jars/*" "$@"; }

configure() {
  local controller=$((20000 + RANDOM % 10000)) listeners=PLAINTEXT://127.0.0.1:$port
  while is_listening $controller; do controller=$((controller + 1)); done
  if [[ -n ${KAFKA_SECURE_PORT:-} ]]; then
    listeners+=,SASL_SSL://127.0.0.1:$KAFKA_SECURE_PORT
    local store=(-storetype PKCS12 -storepass store-secret -alias broker)
    keytool -genkeypair "${store[@]}" -keystore "$home/key.p12" -keyalg EC -dname CN=broker \
      -ext san=ip:127.0.0.1 -validity 3650
    keytool -exportcert "${store[@]}" -keystore "$home/key.p12" |
      keytool -importcert "${store[@]}" -keystore "$home/trust.p12" -noprompt
  fi
  cat >"$home/server.properties" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
controller.listener.names=CONTROLLER
listeners=$listeners,CONTROLLER://127.0.0.1:$controller
advertised.listeners=$listeners
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
log.dirs=$home/data
log.retention.ms=-1
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.cleaner.dedupe.buffer.size=8388608
ssl.keystore.type=PKCS12
ssl.keystore.location=$home/key.p12
ssl.keystore.password=store-secret
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
  required user_alice="alice-secret";
END
  kafka kafka.tools.StorageTool format --config "$home/server.properties" --cluster-id cGxpbXNvbGwtdGVzdHMtMQ
}

start() {
  is_running && return
  if is_listening "$port"; then
    echo "port $port is in use" >&2
    exit 1
  fi
  if [[ ! -f $jars/complete ]]; then
    mvn --quiet --batch-mode --file "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$jars" >&2
    touch "$jars/complete"
  fi
  mkdir -p "$home"
  [[ -f $home/data/meta.properties ]] || configure >"$home/setup.log" 2>&1 || { cat "$home/setup.log" >&2; exit 1; }
  : >"$home/broker.log"
  nohup java -Xmx512m -XX:TieredStopAtLevel=1 -cp "$jars/*" kafka.Kafka "$home/server.properties" \
    >"$home/broker.log" 2>&1 </dev/null &
  echo $! >"$home/pid"
  await_start "$home/broker.log" grep -q 'Kafka Server started' "$home/broker.log"
}

case $1 in
  start) start ;;
  stop) stop ;;
  erase) stop && rm -rf "$home" ;;
  *) echo "usage: $0 start|stop|erase PORT" >&2; exit 2 ;;
esac
