# The executor of one cluster. Set the image, the server and the name, and give it the server's authority and a token
# that has execute_jobs under that name:
#
#   kubectl apply -f deploy/kubernetes/executor
#   kubectl --namespace muster create secret generic muster-executor --from-file=token --from-file=ca.crt
apiVersion: v1
kind: Namespace
metadata:
  name: muster
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-executor
  namespace: muster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-executor-watcher
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # To tell a namespace that is missing from one in which the executor may not run jobs.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-executor-watcher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-executor-watcher}
subjects:
  - {kind: ServiceAccount, name: muster-executor, namespace: muster}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-executor-runner
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [services], verbs: [create, get, list, patch, delete]}
  # For the volume claims that come in a workload's file. The executor never deletes one.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [create, get, list, delete]}
  # For a pod's copies of the secrets and config maps that Muster holds, and for an MPI launcher's files.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create, get, list, delete]}
  # The rest is for MPIJobs alone. The executor can give a launcher only the rights that it has itself.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, get, list, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
---
# Jobs run only in namespaces that have such a binding. A job can use every secret and service account there.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-executor-runner
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-executor-runner}
subjects:
  - {kind: ServiceAccount, name: muster-executor, namespace: muster}
---
# Every pod has this class: see priorityClassNameOverride. Muster decides who is preempted.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: armada-default
value: 0
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-executor
  namespace: muster
spec:
  replicas: 1
  # Two processes of one name would take it from each other.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: muster-executor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster-executor, muster-client: "true"}
    spec:
      serviceAccountName: muster-executor
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: executor
          image: muster
          args:
            - executor
            - kubernetes
            - --name=cluster-1
            - --server=https://muster.example:50051
            - --token-file=/etc/muster/token
            - --ca-cert=/etc/muster/ca.crt
          resources:
            requests: {cpu: 200m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/muster, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: muster-executor}
