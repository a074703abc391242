# muster test examples/test-case.yaml
queue: default
numBatches: 1
batchSize: 3
jobs:
  - podSpec:
      containers:
        - name: main
          image: alpine:3.20
          command: [sleep, "600"]
          resources:
            requests: {cpu: 10m, memory: 16Mi, ephemeral-storage: 1Mi}
---
timeout: 60s
triggerEvent: running
cancel:
  request: {reason: A test}
expectedEvents:
  - submitted:
  - running:
  - cancelled:
