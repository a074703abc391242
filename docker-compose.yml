# Kafka, two replicas and an executor, for trying Muster on one machine. Whoever can reach a port can run commands in
# the executor's container, so the ports are on loopback only.
#
#   docker compose up --detach --build
#   export MUSTER_SERVER=127.0.0.1:50051,127.0.0.1:50052
#   muster run --scratch --no-env -- echo hello
x-replica: &replica
  image: muster
  # A replica ends while Kafka is still starting.
  restart: unless-stopped
  depends_on: [kafka]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      CLUSTER_ID: muster-local-broker-0A
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://0.0.0.0:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092,CONTROLLER://kafka:19093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]

  muster-1:
    <<: *replica
    build: .
    command:
      - serve
      - --listen=0.0.0.0:50051
      - --advertise=muster-1:50051
      - --allow-unauthenticated
      - --log=kafka://kafka:19092/muster
      - --data=/data
      - --checkpoints=/checkpoints
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["muster-1:/data", "checkpoints:/checkpoints"]

  muster-2:
    <<: *replica
    depends_on: [muster-1]
    command:
      - serve
      - --listen=0.0.0.0:50051
      - --advertise=muster-2:50051
      - --allow-unauthenticated
      - --log=kafka://kafka:19092/muster
      - --data=/data
      - --checkpoints=/checkpoints
    ports: ["127.0.0.1:50052:50051"]
    volumes: ["muster-2:/data", "checkpoints:/checkpoints"]

  executor:
    image: muster
    restart: unless-stopped
    init: true
    stop_grace_period: 40s
    depends_on: [muster-1]
    command:
      - executor
      - local
      - --server=muster-1:50051,muster-2:50051
      - --name=compose
      # Jobs end with this container anyway, and this gives them their grace period.
      - --stop-jobs
      - --data=/data
    volumes: ["executor:/data"]

volumes: {kafka: {}, muster-1: {}, muster-2: {}, checkpoints: {}, executor: {}}
