# muster submit --wait examples/jobs.yaml
queue: default
jobSetId: primes

x-counter: &counter
  name: count
  image: alpine:3.20
  command:
    - awk
    - |
      BEGIN {
        limit = ENVIRON["LIMIT"] + 0
        for (n = 2; n < limit; n++)
          if (!(n in composite)) {
            count++
            for (m = n * n; m < limit; m += n) composite[m]
          }
        print count " primes below " limit
      }
  resources:
    requests: {cpu: 500m, memory: 128Mi, ephemeral-storage: 1Mi}

jobs:
  - podSpec:
      containers:
        - <<: *counter
          env: [{name: LIMIT, value: "1000"}]
  - priority: 1
    podSpec:
      containers:
        - <<: *counter
          env: [{name: LIMIT, value: "100000"}]
