# What the scripts that run a server share. Each sets `home`, the folder that has the file `pid`, and `is_running`.

is_listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Returns once the command after the log's name succeeds. If the server ends first or takes two minutes, it fails.
await_start() {
  local log=$1
  shift
  for _ in $(seq 1200); do
    sleep 0.1
    "$@" && return
    is_running || break
  done
  tail -n 30 "$log" >&2
  echo "the server did not start" >&2
  stop
  exit 1
}

stop() {
  is_running || return 0
  kill "$(cat "$home/pid")"
  for _ in $(seq 600); do
    is_running || return 0
    sleep 0.1
  done
  kill -9 "$(cat "$home/pid")"
}
