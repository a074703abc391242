apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: ca.crt}}
tlsCertFile: tls.crt
tlsPrivateKeyFile: tls.key
cgroupDriver: cgroupfs
# Under emulation, a container that is held to its CPU limit takes minutes to start.
cpuCFSQuota: false
clusterDomain: cluster.local
clusterDNS: [10.0.2.15]
# A volume that passes its pod's limit is noticed within seconds, and not a minute.
volumeStatsAggPeriod: 5s
