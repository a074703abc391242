#!/usr/bin/env bash
# Starts Muster in a temporary directory, runs jobs on it, and stops it. The argument is the muster binary.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
binary=$1
examples=$(dirname "$0")/../examples

muster() {
    say "muster $*"
    "$binary" "$@"
}

say "muster up"
start_server "$binary" up
# shellcheck disable=SC2016 # The job expands these.
muster run -- sh -c 'echo "Hello from job $ARMADA_JOB_ID on $(uname -s)"'
ids=$(muster submit --wait "$examples/jobs.yaml")
muster watch default primes --no-follow
for id in $ids; do
    muster logs "$id"
done
muster jobs
muster nodes
muster replay --data "$data"
say "Done. To keep a server running: $binary up, with its web page at http://127.0.0.1:50051/"
