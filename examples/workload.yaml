# A sweep fills the fleet. An hour later another team trains in gangs, and then evaluates.
name: sweep and training
randomSeed: 7
queues:
  - name: sweep
    weight: 1
    jobTemplates:
      - number: 2000
        priorityClassName: armada-preemptible
        requirements:
          resourceRequirements:
            requests: {cpu: 1, memory: 2Gi}
        runtimeDistribution: {minimum: 10m, tailMean: 10m}
  - name: training
    weight: 2
    jobTemplates:
      - id: train
        number: 12
        gangCardinality: 4
        earliestSubmitTime: 1h
        requirements:
          resourceRequirements:
            requests: {cpu: 16, memory: 32Gi}
        runtimeDistribution: {minimum: 45m}
      - id: evaluate
        number: 10
        dependencies: [train]
        requirements:
          resourceRequirements:
            requests: {cpu: 4, memory: 8Gi}
        runtimeDistribution: {minimum: 5m}
