# docs/kubernetes.md explains these values.

# No image is published. Build one with packaging/image.sh or the Dockerfile, and push it to your registry.
image:
  repository: waybill
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs postgres.
replicas: 1

# The secret of the user "admin". Give a Secret that has the key admin-secret, or else the value.
admin:
  existingSecret: ""
  secret: ""

# With either of these, the data is in PostgreSQL and no volume is claimed. The Secret needs the key postgres-url.
postgres:
  existingSecret: ""
  url: ""

# The key that encrypts stored secrets. The Secret needs the key encryption-key.
encryption:
  existingSecret: ""

# A Secret of type kubernetes.io/tls turns TLS on for every door.
tls:
  existingSecret: ""

persistence:
  size: 20Gi
  storageClass: ""
  # The data directory is /data/DIRECTORY. Change it to serve a restored or salvaged copy.
  directory: waybill

# Zero closes a door. The probes need the HTTP door.
ports:
  http: 7420
  amqp: 5672
  kafka: 9092
  sqs: 9324
  cluster: 7421

kafka:
  # The HOST or HOST:PORT to which Kafka clients are sent, one for each pod in order. By default it is the pod's own
  # name in the cluster's DNS, which only clients inside the cluster can reach.
  advertise: []
  # Gives each pod a Service of this type for its Kafka door, such as LoadBalancer.
  podServiceType: ""

# More of the settings file, as in docs/settings.md. It is kept in a Secret.
settings: {}
# More variables, such as the AWS_ ones of an archive, or those that a user's secret_env names.
env: []
envFrom: []

service:
  type: ClusterIP
  annotations: {}
clusterDomain: cluster.local

# Waybill takes its memory setting from the limit.
resources:
  requests:
    cpu: 500m
    memory: 1Gi
  limits:
    memory: 1Gi

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# It needs the Prometheus Operator. Prometheus logs in as the user "metrics".
# Give a Secret that has the keys metrics-user, which must be "metrics", and metrics-secret, or else the value.
serviceMonitor:
  enabled: false
  existingSecret: ""
  secret: ""
  # The one of Waybill's namespaces that this user may view. "*" gives them all, and makes the user an admin.
  waybillNamespace: default
  interval: 30s
  labels: {}
  tlsConfig: {}

terminationGracePeriodSeconds: 30
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
