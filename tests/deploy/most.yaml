# On top of least.yaml, everything that the chart can make.
config:
  kafka:
    brokers: [kafka-0:9092, kafka-1:9092]
    properties:
      fetch.max.bytes: 10485760
  http:
    admin_token_file: ../secrets/admin/token
  projections:
    user:
      topics: [shop.public.users]
      connector: debezium
      namespace: "007"
files:
  1.avsc: '"string"'
secretEnv:
  IFNEWER_REDIS__URL: {secret: redis, key: url}
secretMounts:
  admin: ifnewer-admin
env:
  RUST_LOG: info
tmp:
  ephemeral:
    volumeClaimTemplate:
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
imagePullSecrets: [{name: registry}]
serviceAccountName: ifnewer
podAnnotations: {team: shop}
podLabels: {team: shop}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: spot, operator: Exists}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {team: shop}}}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
alerts: {enabled: true}
dashboard: {enabled: true}
keda: {enabled: true, lagThreshold: 2000000, authenticationRef: kafka, metadata: {tls: enable}}
replay: {projection: item, rate: 1000000}
