#!/bin/sh
# Stands in for ssh: kubexec.sh HOST COMMAND...
set -eu
directory=$(dirname "$0")
host=$1
shift
case $host in *-launcher) exec /bin/sh -c "$*" ;; esac
if ! sed 's/[ :].*//' "$directory/hostfile" | grep -qxF -e "$host"; then
    echo "kubexec.sh: $host is no worker of this job" >&2
    exit 255
fi
until [ -p "$directory/workers/$host" ]; do sleep 0.1; done

call=$(mktemp -d "$directory/calls/XXXXXXXX")
trap 'rm -rf "$call"' EXIT
printf '%s\n' "$*" >"$call/command"
mkfifo "$call/code" "$call/in" "$call/out" "$call/err"
basename "$call" >"$directory/workers/$host"
# serve.sh opens them in this order too.
exec 3<"$call/code" 4>"$call/in" 5<"$call/out" 6<"$call/err" 7<&0
cat <&7 >&4 2>/dev/null &
input=$!
exec 4>&-
cat <&6 >&2 &
errors=$!
cat <&5
wait "$errors"
kill "$input" 2>/dev/null || true
# A worker that was killed gives no code.
read -r code <&3 || code=255
exit "$code"
