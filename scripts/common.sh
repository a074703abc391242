# shellcheck shell=bash

# Downloads live here, so that they outlast a checkout.
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster

say() {
    echo "==> $*" >&2
}

# Runs the given server command on a free port and a temporary directory until the shell exits.
# Sets MUSTER_SERVER, server_pid and data.
start_server() {
    data=$(mktemp -d)
    mkfifo "$data/announcement"
    MUSTER_LOG_LEVEL=warn MUSTER_STOP_JOBS=true "$@" --listen 127.0.0.1:0 --data "$data" >"$data/announcement" &
    server_pid=$!
    trap 'kill "$server_pid"; wait "$server_pid"; rm -rf "$data"' EXIT
    read -r _ _ MUSTER_SERVER <"$data/announcement"
    export MUSTER_SERVER
}
