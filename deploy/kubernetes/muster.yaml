# Two replicas on a Kafka cluster that you already have. Set the image and the brokers, and give Kafka's settings, the
# users, and a certificate for the names muster and *.muster-replicas:
#
#   kubectl create secret generic muster-kafka --from-file=kafka.properties
#   kubectl create secret generic muster-auth --from-file=auth.yaml
#   kubectl create secret generic muster-tls --from-file=tls.crt --from-file=tls.key --from-file=ca.crt
#   kubectl apply -f deploy/kubernetes
#
# The network policy lets in only pods with the label muster-client=true.
apiVersion: v1
kind: ConfigMap
metadata:
  name: muster
data:
  config.yaml: |
    finishedJobRetentionSeconds: 1209600
---
apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  selector: {app.kubernetes.io/name: muster}
  ports:
    - {name: grpc, port: 50051}
---
# Gives each replica a name of its own, for the other replicas and for clients that fail over by themselves.
apiVersion: v1
kind: Service
metadata:
  name: muster-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: muster}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster
spec:
  replicas: 2
  serviceName: muster-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: muster}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster, muster-client: "true"}
    spec:
      automountServiceAccountToken: false
      # A service named muster would otherwise set MUSTER_* variables.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: muster}
      containers:
        - name: muster
          image: muster:0.2.0
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --advertise=$(POD_NAME).muster-replicas:50051
            - --auth=/etc/muster-auth/auth.yaml
            - --tls-cert=/etc/muster-tls/tls.crt
            - --tls-key=/etc/muster-tls/tls.key
            - --ca-cert=/etc/muster-tls/ca.crt
            - --log=kafka://kafka:9092/muster
            - --kafka-config=/etc/muster-kafka/kafka.properties
            - --config=/etc/muster/config.yaml
            - --data=/data
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TMPDIR, value: /data}
          # For checkpoints: MUSTER_CHECKPOINTS=s3://BUCKET/FOLDER and the AWS_* variables. For jobs' secrets also
          # MUSTER_SECRETS=s3://BUCKET/OTHER and MUSTER_SECRETS_KEY=/etc/muster-auth/key, with that file in muster-auth.
          # For an archive also MUSTER_ARCHIVE=s3://BUCKET/ARCHIVE, and to keep Kafka small MUSTER_LOG_RETENTION=7d.
          # For signed heads and evidence: MUSTER_SIGNING_KEY=/etc/muster-auth/signing.key, with that file in
          # muster-auth too, and MUSTER_HEADS=s3://BUCKET/HEADS. `muster key generate signing.key` makes the key.
          envFrom:
            - secretRef: {name: muster-checkpoints, optional: true}
          ports:
            - {name: grpc, containerPort: 50051}
          # A replica answers once it has folded the journal, which can take long. So it has a day to start.
          startupProbe:
            httpGet: {path: /livez, port: grpc, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 43200
          livenessProbe:
            httpGet: {path: /livez, port: grpc, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: grpc, scheme: HTTPS}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/muster}
            - {name: kafka, mountPath: /etc/muster-kafka}
            - {name: auth, mountPath: /etc/muster-auth}
            - {name: tls, mountPath: /etc/muster-tls}
      volumes:
        - {name: config, configMap: {name: muster}}
        - {name: kafka, secret: {secretName: muster-kafka}}
        - {name: auth, secret: {secretName: muster-auth}}
        - {name: tls, secret: {secretName: muster-tls}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: muster}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: muster}
  ingress:
    - from:
        - podSelector:
            matchLabels: {muster-client: "true"}
      ports:
        - port: 50051
