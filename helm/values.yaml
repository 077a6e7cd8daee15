image:
  # Required. Build it from the project's Dockerfile, and push it to your registry.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# ifnewer's configuration, as in docs/configuration.md. A change restarts the pods.
# It goes into a ConfigMap, so passwords are refused here: use secretEnv or secretMounts.
config:
  kafka: {}
  #   brokers: kafka:9092
  #   group: shop
  redis: {}
  #   url: redis://redis:6379
  log:
    format: json
  projections: {}
  #   order:
  #     topics: [shop.public.orders]
  #     connector: debezium
  #     namespace: shop

# Files to put beside the configuration, such as Avro or Protobuf schemas: name to text.
files: {}

# Variables from existing Secrets.
secretEnv: {}
#   IFNEWER_REDIS__URL: {secret: redis, key: url}

# Existing Secrets, each mounted at /etc/ifnewer/secrets/NAME: certificates, keys and passwords.
secretMounts: {}
#   kafka: kafka-user-shop

# Plain variables, such as RUST_LOG.
env: {}

# Pods beyond the number of partitions stand by. Unused with keda.enabled.
replicas: 2
# Of /metrics, /healthz, /readyz and the admin calls.
port: 9464
# ifnewer gives up on its last commit after 10 s.
terminationGracePeriodSeconds: 20

resources:
  requests:
    cpu: 250m
    memory: 128Mi
  limits:
    memory: 512Mi

# The volume at /tmp, where `ifnewer verify` keeps the topic's rows.
tmp:
  emptyDir: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]

serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # The lag above which IfnewerLagging fires.
  lagSeconds: 60
  # Where your copy of docs/monitoring.md is. Each alert then links to its section.
  runbookUrl: ""
  # Names of alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Scales on the lag of each projection's group. Needs KEDA.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 6
  # Records of lag for each pod.
  lagThreshold: 100000
  # A TriggerAuthentication, if Kafka wants credentials.
  authenticationRef: ""
  # More settings of KEDA's Kafka trigger, such as `tls: enable`.
  metadata: {}

# A Job that runs `ifnewer replay` beside the consumers.
replay:
  # Naming a projection creates the Job.
  projection: ""
  from: earliest
  # Records a second, or 0 for no limit.
  rate: 0
  dryRun: false
