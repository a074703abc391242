# muster executor simulated --nodes examples/nodes.yaml
nodes:
  - name: worker
    count: 100
    allocatable: {cpu: 32, memory: 256Gi}
  - name: gpu
    count: 4
    labels: {nvidia.com/gpu.product: A100}
    taints:
      - {key: armadaproject.io/gpu, value: "true", effect: NoSchedule}
    allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
