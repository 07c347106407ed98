extends: vgg-e
about:
  summary: VGG-E fine-tuned at S=384
  starts_from: vgg-e
  fine_tunes: true
  departures:
    - The paper gives no length for its fine-tuning stages. Here each has 20 epochs and up to 2 drops.
augment: {scale: 384}
optim: {lr: 1e-3}
schedule: {epochs: 20, max_drops: 2}
