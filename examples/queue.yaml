# muster queue create --file examples/queue.yaml
apiVersion: armadaproject.io/v1beta1
kind: Queue
name: research
priorityFactor: 2
labels:
  team: vision
