# muster up --config examples/config.yaml
priorityClasses:
  # Jobs of every default class may preempt these.
  spare:
    priority: 100
    preemptible: true
defaultJobLimits:
  memory: 256Mi
  ephemeral-storage: 1Gi
maxRetries: 5
# What examples/retry-policy.yaml goes by.
errorCategories:
  - name: oom
    rules: [{onConditions: [OOMKilled]}]
  - name: temporary
    rules: [{onExitCodes: {operator: In, values: [75]}}]
