# muster apply -f examples/quotas.yaml
# Two teams that lend each other what they do not use, and take it back when they need it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 10, borrowingLimit: 4}
            - {name: memory, nominalQuota: 40Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: production}
spec:
  cohortName: lab
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: any
          resources:
            - {name: cpu, nominalQuota: 20, lendingLimit: 5}
            - {name: memory, nominalQuota: 80Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: experiments}
spec: {clusterQueue: research}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: within-quota
  labels: {kueue.x-k8s.io/queue-name: experiments}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: alpine
          command: [echo, admitted]
          resources:
            limits: {cpu: 500m, memory: 64Mi, ephemeral-storage: 1Mi}
