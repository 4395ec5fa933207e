#!/usr/bin/env bash
# Runs Apache Iceberg's REST catalog on 127.0.0.1, with no login. Needs a JDK 17 and Maven, which fetches the jars.
#
#   catalog.sh start PORT FOLDER                  returns once the catalog answers
#   catalog.sh start PORT s3://test/PATH S3_PORT  the same, with the tables in the server of s3.sh
#   catalog.sh erase PORT                         stops it, and forgets its tables, whose files stay in the warehouse
#
# erase also takes the arguments of start. The catalog hands out no S3 keys, so a client needs its own.
set -euo pipefail
source "$(dirname "$0")/../process.sh"
here=$(cd "$(dirname "$0")" && pwd)
usage() { echo "usage: $0 start PORT WAREHOUSE [S3_PORT] | erase PORT" >&2; exit 2; }
[[ $# -ge 2 && $# -le 4 && $2 =~ ^[0-9]+$ ]] || usage
port=$2 warehouse=${3:-} s3_port=${4:-}
jars=$here/../../target/iceberg/lib
home=$here/../../target/iceberg/$port

is_running() {
  [[ -f $home/pid ]] && ps -ww -o stat=,args= -p "$(cat "$home/pid")" | grep -q "^[^Z].*CatalogServer\.java $port "
}

start() {
  case $warehouse in
    s3://*) [[ $s3_port =~ ^[0-9]+$ ]] || usage ;;
    '' | *://*) usage ;;
    *)
      [[ -z $s3_port ]] || usage
      mkdir -p "$warehouse"
      warehouse=$(cd "$warehouse" && pwd)
      ;;
  esac
  is_running && [[ $(cat "$home/warehouse") == "$warehouse $s3_port" ]] && return
  if is_listening "$port"; then
    echo "port $port is in use" >&2
    exit 1
  fi
  if [[ ! -f $jars/complete ]]; then
    mvn --quiet --batch-mode --file "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$jars" >&2
    touch "$jars/complete"
  fi
  mkdir -p "$home"
  echo "$warehouse $s3_port" >"$home/warehouse"
  : >"$home/log"
  nohup java -Xmx256m -XX:TieredStopAtLevel=1 -Daws.disableEc2Metadata=true -cp "$jars/*" \
    "$here/CatalogServer.java" "$port" "$home/catalog.db" "$warehouse" ${s3_port:+"$s3_port"} \
    >"$home/log" 2>&1 </dev/null &
  echo $! >"$home/pid"
  await_start "$home/log" grep -q '^Catalog started' "$home/log"
}

case $1 in
  start) start ;;
  erase) stop && rm -rf "$home" ;;
  *) usage ;;
esac
