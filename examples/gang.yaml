# muster submit --wait examples/gang.yaml
queue: default
jobSetId: gang

x-member: &member
  annotations:
    armadaproject.io/gangId: pair
    armadaproject.io/gangCardinality: "2"
    muster/gangPreferredTopology: rack,kubernetes.io/hostname
    muster/gangScheduleTimeoutSeconds: "600"
  podSpec:
    activeDeadlineSeconds: 60
    containers:
      - name: main
        image: alpine:3.20
        command: [sh, -c, 'echo "one of $ARMADA_GANG_CARDINALITY in gang $ARMADA_GANG_ID"']
        resources:
          requests: {cpu: 500m, memory: 64Mi, ephemeral-storage: 1Mi}

jobs: [*member, *member]
