#!/usr/bin/env bash
# Prints Muster's figures of docs/performance.md as lines of JSON. Run it under "kafka.sh with", with a release binary.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
binary=$1
kafka=kafka://$MUSTER_KAFKA/bench

say "Warming the broker"
"$binary" bench burst --log "$kafka" --runs 1 >/dev/null
for workload in burst burst-armada burst-varied latency backlog idle replay processes; do
    say "$workload on the embedded log, then on Kafka"
    "$binary" bench "$workload" --output json
    "$binary" bench "$workload" --output json --log "$kafka" --pids "$MUSTER_KAFKA_PID"
done
for workload in audit-again history export array chain window listing load-{jobs,nodes,queues,shapes,gang,watchers,cancel}; do
    say "$workload"
    "$binary" bench "$workload" --output json
done
say "soak, for 30 minutes"
"$binary" bench soak --output json --runs 1
say "burst on Kafka without the publisher"
"$binary" bench burst --output json --log "$kafka" --pids "$MUSTER_KAFKA_PID" --roles api,executor-api,scheduler
for workload in kafka kafka-{single,sets,latency}; do
    say "$workload"
    "$binary" bench "$workload" --output json --log "$kafka" --pids "$MUSTER_KAFKA_PID"
done
say failover
"$binary" bench failover --output json --log "$kafka"
everything=(--config tools/benches/everything.yaml --output json)
say "burst with every feature on: on the embedded log, then on Kafka"
"$binary" bench burst "${everything[@]}"
"$binary" bench burst "${everything[@]}" --log "$kafka" --pids "$MUSTER_KAFKA_PID"

rounds() {
    say "$1 with the defaults, then with every feature on"
    "$binary" bench "$@" --output json
    "$binary" bench "$@" "${everything[@]}"
}
for workload in round-fill round-steady round-reclaim round-quota; do rounds "$workload"; done
if [[ -z ${MUSTER_TRACES:-} ]]; then
    say "Set MUSTER_TRACES to the folder of the public traces for round-mixed and the simulations"
    exit
fi
rounds round-mixed --nodes "$MUSTER_TRACES/openb_node_list_all_node.csv" --jobs "$MUSTER_TRACES/openb_pod_list_default.csv"
PYTHONPATH=tests/support MUSTER_BINARY=$binary target/venv/bin/python tests/external/published_results.py "$MUSTER_TRACES"
