# See docs/operations/kubernetes.md.

# Built from deploy/Dockerfile. Required.
image: ""
imagePullPolicy: IfNotPresent
# For the services and the runs. Those of sandboxes go under sandboxes.pod.
imagePullSecrets: []

store:
  # postgresql://user@host/database, with no password. Required.
  url: ""
  # A Secret of variables: PGPASSWORD and, for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secret: ""
  # s3://bucket or s3://bucket/prefix. Without it, blobs go into the database.
  blobs: ""
  s3:
    # For any server but Amazon's.
    endpoint: ""
    region: us-east-1
  # For the service account of the runs and the runner, such as the role that may use the bucket.
  serviceAccountAnnotations: {}

# A Secret of variables, such as OPENAI_API_KEY, for the broker and the judge.
modelKeys: ""
# Entries of PROVEOUT_ALLOW_ENDPOINTS, for every service.
allowEndpoints: []

tokens:
  # A Secret with the keys runner, sandbox and judge. Without one, the chart makes tokens and keeps them.
  secret: ""

tls:
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt. Without one, the chart makes a certificate and keeps it.
  secret: ""

# The Job. There is none until it has an id.
run:
  # Names the Job, and the group whose runs share each budget. New work needs a new one.
  id: ""
  # Built FROM `image`, with the project in /project.
  image: ""
  # How many runs divide the work.
  count: 2
  # What follows `proveout run`.
  args: []
  env: {}
  # Secrets of variables: the keys of chat(), http() and function agents.
  secrets: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

sandboxes:
  # Whoever may make Pods in a namespace can read its Secrets, so sandboxes have one of their own.
  # By default, the name of the release and "-sandboxes".
  namespace: ""
  createNamespace: true
  # Patterns for the images that experiments may name. With none, any.
  allowImages: []
  # How long a Pod may wait for a node and for its image.
  startSeconds: 300
  # Laid over each Pod: nodeSelector, tolerations, runtimeClassName, imagePullSecrets, resources and more.
  pod: {}
  # The `hard` of a ResourceQuota, such as {pods: 200}.
  quota: {}
  network:
    # What a sandbox with its network on cannot reach.
    blocked: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 169.254.0.0/16]
    # More egress rules for it, as a NetworkPolicy has them.
    egress: []
    dns:
      - namespaceSelector:
          matchLabels: {kubernetes.io/metadata.name: kube-system}

broker:
  replicas: 2
  # To lose no attempt in an upgrade, set it above the attempts' timeout.
  drainSeconds: 600
  env: {}
  secrets: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

judge:
  replicas: 1
  drainSeconds: 120
  env: {}
  secrets: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

# For reading results, and for runs that are typed on a laptop. The Job does not use it.
runner:
  # 0 or 1.
  replicas: 1
  drainSeconds: 25
  env: {}
  secrets: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 2Gi}

# Who may call the services besides the release's own Pods, as the `from` of a NetworkPolicy.
clients: []

# For the services and the runs.
nodeSelector: {}
tolerations: []
affinity: {}
