#!/usr/bin/env bash
# Prints each event's job set and headers with kcat: consume.sh HOST:PORT PREFIX [KCAT OPTION...]
# With kafka.eventFormat set to json, add -f '%s\n' for the events themselves. -e stops at the end.
set -euo pipefail
exec kcat -C -q -u -b "$1" -t "$2.events" -o beginning -X isolation.level=read_committed -f '%k %h\n' "${@:3}"
