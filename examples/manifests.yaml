# muster apply -f examples/manifests.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: squares
spec:
  completions: 6
  parallelism: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: alpine:3.20
          command: [sh, -c, 'expr "$JOB_COMPLETION_INDEX" "*" "$JOB_COMPLETION_INDEX" || true']
          resources:
            limits: {cpu: 100m, memory: 32Mi, ephemeral-storage: 1Mi}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: ranks
spec:
  pytorchReplicaSpecs:
    Master:
      template: &replica
        spec:
          containers:
            - name: pytorch
              image: alpine:3.20
              command: [sh, -c, 'echo "rank $RANK of $WORLD_SIZE meets at $MASTER_ADDR:$MASTER_PORT"; sleep 1']
              resources:
                limits: {cpu: 100m, memory: 32Mi, ephemeral-storage: 1Mi}
    Worker:
      replicas: 2
      template: *replica
