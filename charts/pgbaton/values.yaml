# docs/kubernetes.md explains these values. A misspelt one is refused.

# Required. Build the image from the Dockerfile, and push it to your registry.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The stem of every object's name; by default RELEASE-pgbaton.
fullnameOverride: ""
clusterDomain: cluster.local

# PostgreSQL servers, from 1 to 9. Changing this restarts none.
replicas: 3

# A change here reaches a running cluster, and replaces no pod.
postgresql:
  # Such as {max_connections: 200, shared_buffers: 1GB}.
  parameters: {}
  # The rules for clients. By default every role may connect with its password, and with tls.enabled only over TLS.
  pgHba: []
  # Whether an upgrade restarts the servers for a parameter that needs it.
  restartWhenPending: true
  # Options for a new cluster.
  initdb:
    - data-checksums
    - encoding: UTF8

# The keys of docs/settings.md, such as failover_timeout or slots.
settings:
  synchronous_mode: quorum

auth:
  # A Secret with the keys superuser-password and replication-password. By default one is generated and kept.
  existingSecret: ""

# TLS for PostgreSQL and the REST API. Choose before you install.
tls:
  enabled: false
  # A Secret with the keys ca.crt, tls.crt and tls.key. By default one is generated and kept.
  existingSecret: ""
  # More names for the generated certificate.
  extraDNSNames: []

persistence:
  # Empty for the default class.
  storageClass: ""
  size: 10Gi

resources:
  requests: {cpu: 100m, memory: 256Mi}
# The limit of /dev/shm, which parallel queries use.
sharedMemorySize: 1Gi
# A standby is ready while it streams within this lag.
readinessLag: 16MB
# A handover and a clean shutdown must fit in this.
terminationGracePeriodSeconds: 120
logLevel: INFO

# Members prefer different nodes and zones. With "required" two never share a node, and likewise for etcd.
antiAffinity: preferred
# Replaces the above.
affinity: {}
nodeSelector: {}
tolerations: []
podAnnotations: {}
podLabels: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# For every pod.
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

proxy:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 32Mi}
  affinity: {}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}

# The read-write and the read-only Service.
service:
  type: ClusterIP
  annotations: {}

etcd:
  # Turn this off to use externalEtcd.
  enabled: true
  # 1, 3 or 5. Choose before you install.
  replicas: 3
  image:
    repository: gcr.io/etcd-development/etcd
    tag: v3.6.17
    pullPolicy: IfNotPresent
  # A Secret with the keys ca.crt, tls.crt and tls.key. By default one is generated and kept.
  existingSecret: ""
  persistence:
    storageClass: ""
    size: 1Gi
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  affinity: {}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}

externalEtcd:
  # Such as [https://etcd-0.example.com:2379].
  endpoints: []
  # The keys go under /NAMESPACE/RELEASE-pgbaton/. By default the release's Kubernetes namespace.
  namespace: ""
  # A Secret with the key ca.crt. By default the image's authorities.
  caSecret: ""
  # A Secret with the keys tls.crt and tls.key.
  clientCertSecret: ""
  username: ""
  # A Secret with the key password.
  passwordSecret: ""

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  # Who may reach the two Services, as NetworkPolicy peers. An empty list admits everyone.
  clients:
    - podSelector: {}
  # Who may read the metrics, besides the release's own pods.
  monitoring: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

upgrade:
  # Replace pods although a member is not ready, so that two may be down at once.
  allowDegraded: false
  # How long the Job that applies the settings may run.
  deadlineSeconds: 3600
