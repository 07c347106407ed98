# One node with 8 GPUs, 96 cores and a local disk. ImageNet's tars are in the claim imagenet-downloads.
singleNode: true
nodeSelector: {nvidia.com/gpu.present: "true"}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
storage:
  volume: {size: 2Ti, accessMode: ReadWriteOnce}
dataVolumes: {downloads: imagenet-downloads}
pack: {enabled: true, name: imagenet, source: /data/downloads}
ray:
  head: {memory: 24Gi}
  autoscaling: {enabled: false}
  workerGroups:
    # With so much memory, the page cache holds all of ImageNet.
    gpu: {maxReplicas: 1, gpus: 8, cpus: 80, memory: 400Gi, sharedMemory: 32Gi}
