# Every setting, at its default. The names and values that clients can see are those of Armada, whose API Muster serves.
# The fields are defined in proto/schema/muster/v1/config.proto, and config/mod.rs says how to add one.
priorityClasses:
  armada-default:
    priority: 1000
    tolerations:
      - {key: armadaproject.io/pc-armada-default, operator: Equal, value: "true", effect: NoSchedule}
  armada-preemptible:
    priority: 1000
    preemptible: true
    tolerations:
      - {key: armadaproject.io/pc-armada-preemptible, operator: Equal, value: "true", effect: NoSchedule}
  armada-resilient:
    priority: 1000
defaultPriorityClassName: armada-default
priorityClassNameOverride: armada-default
defaultNamespace: default
defaultJobLimits: {cpu: 1, memory: 1Gi, ephemeral-storage: 8Gi}
minJobResources: {memory: 1Mi}
defaultJobTolerations:
  - {key: armadaproject.io/armada, operator: Equal, value: "true", effect: NoSchedule}
defaultsByResourceRequest:
  nvidia.com/gpu:
    activeDeadlineSeconds: 1209600
    tolerations:
      - {key: armadaproject.io/gpu, operator: Equal, value: "true", effect: NoSchedule}
maxPodSpecSizeBytes: 65535
minTerminationGracePeriodSeconds: 1
maxTerminationGracePeriodSeconds: 300
defaultActiveDeadlineSeconds: 259200
maxRetries: 3
nodeIdLabel: kubernetes.io/hostname
maxDecisionsPerRound: 8192
respectNodePodLimits: true
defaultGangNodeUniformityLabel: ""
fairnessMultipliers: {pods: 0}
usageHalfLifeSeconds: 0
protectedFractionOfFairShare: 1
minimumRunTimeSeconds: 0
disableGangReservations: false
gangPatienceSeconds: 86400
maximumSchedulingRate: 0
maximumSchedulingBurst: 1000
maximumPerQueueSchedulingRate: 0
maximumPerQueueSchedulingBurst: 1000
executorTimeoutSeconds: 600
leaseTimeoutSeconds: 3600
rejectionGraceSeconds: 60
retryPolicy: {enabled: true, globalMaxRetries: 5, defaultPolicyName: "", backoffBaseSeconds: 1, backoffMaxSeconds: 300}
defaultErrorCategory: ""
finishedJobRetentionSeconds: 1209600
objectChangesKept: 10000
kafka: {eventFormat: protobuf, eventsIncludeEnvironmentValues: false}
cohortFairSharing: false
waitForPodsReady: {timeoutSeconds: 0, blockAdmission: false, backoffBaseSeconds: 60, backoffMaxSeconds: 3600}
logLevel: info
