#!/usr/bin/env bash
# Runs MinIO, an S3 server, on 127.0.0.1 (MinIO adds ::1). Needs micromamba, which fetches it, and curl 7.75 or later.
#
#   s3.sh start PORT   returns once the server answers, and has the bucket test
#   s3.sh stop PORT    keeps its data, which the next start on that port finds again
#   s3.sh erase PORT   stops it, and removes its data
#
# The access key is admin, the secret key is admin-secret, and the region is us-east-1.
set -euo pipefail
source "$(dirname "$0")/../process.sh"
usage() { echo "usage: $0 start|stop|erase PORT" >&2; exit 2; }
[[ $# == 2 && $2 =~ ^[0-9]+$ ]] || usage
port=$2
prefix=/tmp/plimsoll-minio-programs home=/tmp/plimsoll-minio-$port

is_running() {
  [[ -f $home/pid ]] && ps -ww -o stat=,args= -p "$(cat "$home/pid")" | grep -q "^[^Z].*minio server $home/data"
}

# Prints the HTTP status of a request for the bucket. Older curls do not send the hash of the empty body by themselves.
bucket() {
  curl -q --silent --noproxy '*' --max-time 5 --output /dev/null --write-out '%{http_code}' \
    --aws-sigv4 aws:amz:us-east-1:s3 --user admin:admin-secret \
    --header 'x-amz-content-sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855' \
    "$@" "http://127.0.0.1:$port/test"
}

has_bucket() { is_running && [[ $(bucket --head) == 200 || $(bucket --request PUT) == 200 ]]; }

launch() {
  if is_listening "$port"; then
    echo "port $port is in use" >&2
    exit 1
  fi
  [[ -x $prefix/bin/minio ]] || micromamba create -y -p "$prefix" -c conda-forge minio-server >&2
  mkdir -p "$home/data"
  # An empty environment keeps the caller's own MinIO settings out.
  nohup env -i HOME="$home" MINIO_ROOT_USER=admin MINIO_ROOT_PASSWORD=admin-secret \
    MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off \
    "$prefix/bin/minio" server "$home/data" --address "127.0.0.1:$port" >"$home/log" 2>&1 </dev/null &
  echo $! >"$home/pid"
}

start() {
  is_running || launch
  await_start "$home/log" has_bucket
}

case $1 in
  start) start ;;
  stop) stop ;;
  erase) stop && rm -rf "$home" ;;
  *) usage ;;
esac
