# muster simulate --nodes examples/clusters.yaml --jobs examples/workload.yaml --report report.html
name: two sites
clusters:
  - name: east
    nodeTemplates:
      - number: 6
        totalResources:
          resources: {cpu: 16, memory: 64Gi}
  - name: west
    nodeTemplates:
      - number: 4
        totalResources:
          resources: {cpu: 16, memory: 64Gi}
pendingDelayDistribution: {minimum: 5s, tailMean: 5s}
