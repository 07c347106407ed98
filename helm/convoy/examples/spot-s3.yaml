# Up to four spot nodes of 8 GPUs, from none. Runs and data sets are on S3, and the database is a managed one.
storage:
  kind: s3
  s3: {bucket: my-bucket, prefix: convoy, region: us-east-1, credentialsSecret: convoy-s3}
postgresql:
  external: {host: postgres.example.org, passwordSecret: convoy-postgres}
ingress:
  enabled: true
  host: convoy.example.org
  annotations: {cert-manager.io/cluster-issuer: letsencrypt}
ray:
  # For a sweep with a run on each of the 32 GPUs.
  head: {cpus: 4, memory: 56Gi}
  workerGroups:
    gpu:
      spot: true
      nodeSelector: {karpenter.sh/capacity-type: spot}
      maxReplicas: 4
      gpus: 8
      cpus: 88
      memory: 400Gi
      sharedMemory: 32Gi
      shardCache: 200Gi
