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
