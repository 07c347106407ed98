# One node without a GPU, such as kind, k3d or minikube, with 6 cores and 16 GB. Train with --preset small.
singleNode: true
storage:
  volume: {size: 20Gi, accessMode: ReadWriteOnce}
postgresql: {size: 2Gi}
dashboard: {replicas: 1}
ray:
  head: {cpus: 500m, memory: 4Gi}
  autoscaling: {enabled: false}
  workerGroups:
    cpu: {maxReplicas: 1, gpus: 0, cpus: 2, memory: 4Gi, sharedMemory: 1Gi}
