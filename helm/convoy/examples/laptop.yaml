# One node without a GPU, such as kind, k3d or minikube, with 4 cores and 12 GB. Train with --preset small.
singleNode: true
storage:
  volume: {size: 20Gi, accessMode: ReadWriteOnce}
postgresql: {size: 2Gi}
dashboard: {replicas: 1}
ray:
  head: {cpus: 0.5, memory: 4Gi}
  autoscaling: {enabled: false}
  workerGroups:
    gpu: {enabled: false}
    cpu: {maxReplicas: 1, cpus: 2, memory: 4Gi, sharedMemory: 1Gi}
