# What Muster does with each field of each kind, by the type that has the field. Kubernetes' own types begin with "k8s.".
#
#   honoured  Muster acts on it, and refuses the values that it cannot act on. The fields inside it are listed too.
#   passedOn  Muster honours it, with all that is inside it, by handing it unchanged to whatever runs the pod.
#   harmless  It does not decide where, when, whether or how often a pod runs.
#   refused   A manifest that sets it is refused, with its path and the reason given here.
#
# A test walks every kind's schema, and fails for a field that is missing here.
types:
  Object:
    honoured:
      [metadata, spec, apiVersion, kind, type, immutable, data, stringData, binaryData, value, globalDefault,
       preemptionPolicy]
    harmless:
      status: only Muster writes it
      description: it is for people to read
      secrets: &account the cluster's own service account counts
      imagePullSecrets: *account
      automountServiceAccountToken: *account
  k8s.ObjectMeta:
    honoured: [name, generateName, namespace, labels, annotations, ownerReferences, uid, resourceVersion, managedFields]
    harmless:
      finalizers: they only delay the removal of an object whose pods have been stopped
      selfLink: &server the server sets it
      generation: *server
      creationTimestamp: *server
      deletionTimestamp: *server
      deletionGracePeriodSeconds: *server
  k8s.OwnerReference:
    honoured: [apiVersion, kind, name, uid]
    harmless: {controller: every owner counts alike, blockOwnerDeletion: deleting takes effect at once}
  k8s.ManagedFieldsEntry:
    honoured: [manager, operation, subresource, fieldsV1]
    harmless: {apiVersion: *server, time: *server, fieldsType: *server}
  k8s.LabelSelector: {honoured: [matchLabels, matchExpressions]}
  k8s.LabelSelectorRequirement: {honoured: [key, operator, values]}

  # Pods
  k8s.PodTemplateSpec: {honoured: [metadata, spec]}
  k8s.PodSpec:
    honoured:
      [containers, initContainers, restartPolicy, terminationGracePeriodSeconds, activeDeadlineSeconds, nodeSelector,
       nodeName, hostNetwork, affinity, tolerations, priorityClassName, priority, overhead,
       topologySpreadConstraints, schedulingGates, resources, os]
    passedOn:
      [volumes, dnsPolicy, serviceAccountName, serviceAccount, automountServiceAccountToken, hostPID, hostIPC,
       shareProcessNamespace, securityContext, imagePullSecrets, hostname, subdomain, hostAliases, dnsConfig,
       runtimeClassName, enableServiceLinks, setHostnameAsFQDN, hostUsers, hostnameOverride]
    harmless:
      schedulerName: Muster is the scheduler of every pod that it is given
      preemptionPolicy: Kubernetes copies it from the priority class, which is what counts
    refused:
      ephemeralContainers: they can only be added to a pod that runs
      readinessGates: Muster does not read the conditions that other controllers set on a pod
      resourceClaims: &dra Muster does not allocate devices by claims; ask for them under resources.limits
      workloadRef: use a PodGroup, or Kueue's pod-group-name, to make pods a gang
  k8s.Container:
    honoured: [name, ports, resources, restartPolicy]
    passedOn:
      [image, command, args, workingDir, envFrom, env, resizePolicy, restartPolicyRules, volumeMounts, volumeDevices,
       livenessProbe, readinessProbe, startupProbe, lifecycle, terminationMessagePath, terminationMessagePolicy,
       imagePullPolicy, securityContext, stdin, stdinOnce, tty]
  k8s.ContainerPort: {honoured: [name, hostPort, containerPort, protocol, hostIP]}
  k8s.ResourceRequirements: {honoured: [limits, requests], refused: {claims: *dra}}
  k8s.PodOS: {honoured: [name]}
  k8s.PodSchedulingGate: {honoured: [name]}
  k8s.Toleration: {honoured: [key, operator, value, effect], passedOn: [tolerationSeconds]}
  k8s.Affinity: {honoured: [nodeAffinity, podAffinity, podAntiAffinity]}
  k8s.NodeAffinity: &terms
    honoured: [requiredDuringSchedulingIgnoredDuringExecution, preferredDuringSchedulingIgnoredDuringExecution]
  k8s.PodAffinity: *terms
  k8s.PodAntiAffinity: *terms
  k8s.NodeSelector: {honoured: [nodeSelectorTerms]}
  k8s.NodeSelectorTerm: {honoured: [matchExpressions, matchFields]}
  k8s.NodeSelectorRequirement: {honoured: [key, operator, values]}
  k8s.PreferredSchedulingTerm: {honoured: [weight, preference]}
  k8s.WeightedPodAffinityTerm: {honoured: [weight, podAffinityTerm]}
  k8s.PodAffinityTerm:
    honoured: [labelSelector, namespaces, topologyKey, namespaceSelector, matchLabelKeys, mismatchLabelKeys]
  k8s.TopologySpreadConstraint:
    honoured:
      [maxSkew, topologyKey, whenUnsatisfiable, labelSelector, minDomains, nodeAffinityPolicy, nodeTaintsPolicy,
       matchLabelKeys]

  # Job, CronJob, Deployment and PodGroup
  BatchJobSpec:
    honoured:
      [parallelism, completions, completionMode, backoffLimit, backoffLimitPerIndex, maxFailedIndexes,
       activeDeadlineSeconds, ttlSecondsAfterFinished, suspend, podFailurePolicy, successPolicy, podReplacementPolicy,
       managedBy, template]
    harmless:
      selector: &selector a Job knows its members without it, and adopts no other pod
      manualSelector: *selector
  FailureRules: {honoured: [rules]}
  SuccessRules: {honoured: [rules]}
  FailureRule: {honoured: [action, onExitCodes, onPodConditions]}
  ExitCodes: {honoured: [containerName, operator, values]}
  PodCondition: {honoured: [type, status]}
  SuccessRule: {honoured: [succeededIndexes, succeededCount]}
  JobTemplate: {honoured: [metadata, spec]}
  CronJobSpec:
    honoured:
      [schedule, timeZone, startingDeadlineSeconds, concurrencyPolicy, suspend, successfulJobsHistoryLimit,
       failedJobsHistoryLimit, jobTemplate]
  DeploymentSpec:
    honoured: [replicas, selector, strategy, minReadySeconds, paused, template]
    harmless:
      progressDeadlineSeconds: Kubernetes only sets a condition when it passes
      revisionHistoryLimit: only the latest template is kept
  DeploymentStrategy: {honoured: [type, rollingUpdate]}
  RollingUpdate: {honoured: [maxSurge, maxUnavailable]}
  PodGroupSpec:
    honoured: [minMember, scheduleTimeoutSeconds, priorityClassName, affinity]
    harmless: {application: it is for people to read}
  PodGroupAffinities:
    honoured: [podGroupAffinity]
    refused: {podGroupAntiAffinity: give the pods a podAntiAffinity instead}
  GroupAffinity: {honoured: [required, preferred, nodeSelector, sortRules]}
  TopologyTerm: {honoured: [topologyKey]}

  # JobSet
  JobSetSpec:
    honoured:
      [replicatedJobs, network, successPolicy, failurePolicy, startupPolicy, suspend, coordinator, managedBy,
       ttlSecondsAfterFinished, volumeClaimPolicies]
  ReplicatedJob: {honoured: [name, groupName, replicas, dependsOn, template]}
  JobDependency: {honoured: [name, status]}
  JobSetNetwork: {honoured: [enableDNSHostnames, subdomain, publishNotReadyAddresses]}
  JobSetSuccessPolicy: {honoured: [operator, targetReplicatedJobs]}
  JobSetFailurePolicy: {honoured: [maxRestarts, restartStrategy, rules]}
  JobSetFailureRule: {honoured: [name, action, onJobFailureReasons, onJobFailureMessagePatterns, targetReplicatedJobs]}
  StartupPolicy: {honoured: [startupPolicyOrder]}
  Coordinator: {honoured: [replicatedJob, jobIndex, podIndex]}
  VolumeClaimPolicy:
    passedOn: [templates]
    harmless: {retentionPolicy: a claim always stays on its cluster}

  # The training operator and the MPI operator
  TrainingJobSpec:
    honoured:
      [tfReplicaSpecs, pytorchReplicaSpecs, xgbReplicaSpecs, mxReplicaSpecs, paddleReplicaSpecs, jaxReplicaSpecs,
       mpiReplicaSpecs, runPolicy, successPolicy, enableDynamicWorker, nprocPerNode, elasticPolicy, jobMode,
       slotsPerWorker, mainContainer, cleanPodPolicy, mpiImplementation, launcherCreationPolicy, runLauncherAsWorker]
    harmless: {sshAuthMountPath: the launcher reaches its workers without ssh}
  ReplicaSpec: {honoured: [replicas, restartPolicy, template]}
  RunPolicy:
    honoured:
      [cleanPodPolicy, backoffLimit, activeDeadlineSeconds, ttlSecondsAfterFinished, suspend, schedulingPolicy,
       managedBy]
  SchedulingPolicy:
    honoured: [minAvailable, queue, priorityClass, scheduleTimeoutSeconds]
    harmless: {minResources: the gang starts only when its pods themselves fit}
  ElasticPolicy:
    honoured:
      [minReplicas, maxReplicas, rdzvBackend, rdzvHost, rdzvPort, rdzvId, rdzvConf, standalone, nProcPerNode,
       maxRestarts]
    refused: {metrics: Muster does not scale a job by metrics; change the workers' replicas instead}
  RendezvousSetting: {honoured: [key, value]}

  # Trainer
  TrainJobSpec:
    honoured:
      [runtimeRef, initializer, trainer, labels, annotations, podTemplateOverrides, runtimePatches, suspend,
       activeDeadlineSeconds, managedBy]
  RuntimeReference: {honoured: [name, apiGroup, kind]}
  Initializers: {honoured: [dataset, model]}
  Initializer: {honoured: [storageUri], passedOn: [env, secretRef]}
  TrainerOverrides: {honoured: [numNodes, resourcesPerNode, numProcPerNode], passedOn: [image, command, args, env]}
  PodTemplateOverride: {honoured: [targetJobs, metadata, spec]}
  TargetJob: {honoured: [name]}
  RuntimePatch:
    honoured: [trainingRuntimeSpec]
    harmless: {manager: &order patches apply in the order of the list, time: *order}
  RuntimeSpecPatch: {honoured: [template]}
  JobSetPatch: {honoured: [metadata, spec]}
  JobSetSpecPatch: {honoured: [replicatedJobs]}
  ReplicatedJobPatch: {honoured: [name, template]}
  JobPatch: {honoured: [metadata, spec]}
  JobSpecPatch: {honoured: [template]}
  RuntimeSpec: {honoured: [mlPolicy, podGroupPolicy, template]}
  JobSetTemplate: {honoured: [metadata, spec]}
  MlPolicy:
    honoured: [numNodes, torch, mpi, jax, xgboost]
    refused: {flux: it needs Trainer's own controller to install Flux and to make its certificate}
  TorchPolicy:
    honoured: [numProcPerNode, envInjection]
    refused: {elasticPolicy: Trainer does not act on it either; an elastic PyTorchJob does}
  EnvInjection: {honoured: [targets]}
  EnvInjectionTarget: {honoured: [jobName, containerNames]}
  MpiPolicy:
    honoured: [numProcPerNode, mpiImplementation, runLauncherAsNode]
    harmless: {sshAuthMountPath: the launcher reaches its workers without ssh}
  PodGroupPolicy: {honoured: [coscheduling, volcano]}
  VolcanoPolicy:
    refused: {networkTopology: Muster has no HyperNodes; annotate the pods with podset-required-topology instead}

  # Kueue
  ClusterQueue:
    honoured:
      [cohortName, resourceGroups, namespaceSelector, queueingStrategy, preemption, flavorFungibility, fairSharing,
       stopPolicy, admissionScope]
    refused:
      admissionChecks: &checks an admission check needs its own controller, and work would start without it
      admissionChecksStrategy: *checks
      concurrentAdmissionPolicy: Muster does not move a workload that has started to a better flavor
  AdmissionScope: {honoured: [admissionMode]}
  Cohort: {honoured: [parentName, resourceGroups, fairSharing]}
  ResourceGroup: {honoured: [coveredResources, flavors]}
  Flavor: {honoured: [name, resources]}
  Resource: {honoured: [name, nominalQuota, borrowingLimit, lendingLimit]}
  FairSharing: {honoured: [weight]}
  ClusterQueuePreemption: {honoured: [withinClusterQueue, reclaimWithinCohort, borrowWithinCohort]}
  BorrowWithinCohort: {honoured: [policy, maxPriorityThreshold]}
  FlavorFungibility: {honoured: [whenCanBorrow, whenCanPreempt, preference]}
  LocalQueueSpec:
    honoured: [clusterQueue, stopPolicy]
    harmless: {fairSharing: it counts only under an admissionMode that is refused}
  ResourceFlavor: {honoured: [nodeLabels, nodeTaints, tolerations, topologyName]}
  k8s.Taint: {honoured: [key, value, effect], harmless: {timeAdded: Kueue does not read it}}
  Topology: {honoured: [levels]}
  TopologyLevel: {honoured: [nodeLabel]}
  KueueWorkloadSpec: {honoured: [active, queueName, priority, maximumExecutionTimeSeconds, podSets]}
  PodSet: {honoured: [name, count]}

  # The object `cluster`
  ClusterSpec:
    honoured: [logLevel, config, scheduling]
    harmless:
      managementState: &operator it is about the operator that installs Kueue, and there is none
      operatorLogLevel: *operator
      unsupportedConfigOverrides: *operator
      observedConfig: *operator
  KueueConfiguration:
    honoured: [integrations, gangScheduling, preemption]
    harmless:
      workloadManagement: every workload that Muster is given goes through a queue
      multiKueue: Muster spreads workloads over its clusters by itself
  Integrations:
    honoured: [frameworks]
    harmless:
      externalFrameworks: objects of those kinds are refused
      labelKeysToCopy: it only adds labels to Workload objects
  GangScheduling: {honoured: [policy, byWorkload]}
  ByWorkload: {honoured: [admission]}
  Preemption: {honoured: [preemptionPolicy]}

  # Companions
  k8s.NamespaceSpec: {harmless: {finalizers: deleting a Namespace deletes only its labels}}
  k8s.ServiceSpec:
    honoured: [selector, type]
    passedOn:
      [ports, clusterIP, clusterIPs, sessionAffinity, sessionAffinityConfig, externalTrafficPolicy,
       internalTrafficPolicy, publishNotReadyAddresses, ipFamilies, ipFamilyPolicy, trafficDistribution]
    refused:
      externalIPs: &outside it would open or redirect traffic outside the cluster, which is for its administrators to do
      externalName: *outside
      loadBalancerIP: *outside
      loadBalancerClass: *outside
      loadBalancerSourceRanges: *outside
      allocateLoadBalancerNodePorts: *outside
      healthCheckNodePort: *outside
  k8s.PersistentVolumeClaimSpec:
    passedOn:
      [accessModes, selector, resources, volumeName, storageClassName, volumeMode, dataSource, dataSourceRef,
       volumeAttributesClassName]

# Every label and annotation that Kueue documents, and those by which other schedulers form a gang.
keys:
  honoured:
    - kueue.x-k8s.io/queue-name
    - kueue.x-k8s.io/priority-class
    - kueue.x-k8s.io/max-exec-time-seconds
    - kueue.x-k8s.io/admission-gated-by
    - kueue.x-k8s.io/elastic-job
    - kueue.x-k8s.io/job-min-parallelism
    - kueue.x-k8s.io/job-completions-equal-parallelism
    - kueue.x-k8s.io/pod-group-name
    - kueue.x-k8s.io/pod-group-total-count
    - kueue.x-k8s.io/pod-group-fast-admission
    - kueue.x-k8s.io/podset-required-topology
    - kueue.x-k8s.io/podset-preferred-topology
    - kueue.x-k8s.io/podset-unconstrained-topology
    - kueue.x-k8s.io/podset-group-name
    - kueue.x-k8s.io/podset-slice-required-topology
    - kueue.x-k8s.io/podset-slice-size
  harmless:
    kueue.x-k8s.io/cluster-queue-name: &own Kueue writes it for its own use
    kueue.x-k8s.io/local-queue-name: *own
    kueue.x-k8s.io/component-workload-index: *own
    kueue.x-k8s.io/is-group-workload: *own
    kueue.x-k8s.io/job-owner-gvk: *own
    kueue.x-k8s.io/job-owner-name: *own
    kueue.x-k8s.io/job-uid: *own
    kueue.x-k8s.io/managed: *own
    kueue.x-k8s.io/multikueue-origin: *own
    kueue.x-k8s.io/multikueue-origin-uid: *own
    kueue.x-k8s.io/pod-index-offset: *own
    kueue.x-k8s.io/pod-suspending-parent: *own
    kueue.x-k8s.io/podset: *own
    kueue.x-k8s.io/role-hash: *own
    kueue.x-k8s.io/stopping: *own
    kueue.x-k8s.io/workload: *own
    kueue.x-k8s.io/workload-slice-name: *own
    kueue.x-k8s.io/workload-slice-replacement-for: *own
    kueue.x-k8s.io/pod-group-pod-index: &rank it only orders the pods within the domain that they get
    kueue.x-k8s.io/pod-group-pod-index-label: *rank
    kueue.x-k8s.io/pod-group-serving: &release it says when a group gives up its quota, and here each pod that ends does
    kueue.x-k8s.io/retriable-in-group: *release
    kueue.x-k8s.io/safe-to-forcefully-delete: a run on a node that has gone silent is always given up
  refused:
    kueue.x-k8s.io/prebuilt-workload-name: Muster makes each Workload itself
    kueue.x-k8s.io/priority-boost: use a WorkloadPriorityClass instead
    kueue.x-k8s.io/podset-slice-required-topology-constraints: Muster keeps slices together on one level only
    alpha.jobset.sigs.k8s.io/node-selector: Muster keeps an exclusive topology without labels on the nodes; remove it
    scheduling.k8s.io/group-name: &gang that scheduler's PodGroup is not served; use kueue.x-k8s.io/pod-group-name
    scheduling.volcano.sh/group-name: *gang
    scheduling.x-k8s.io/pod-group: *gang
    pod-group.scheduling.sigs.k8s.io: *gang
