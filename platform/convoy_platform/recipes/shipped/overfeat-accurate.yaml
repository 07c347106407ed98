extends: overfeat-fast
about:
  summary: OverFeat's accurate net
  scales: [245, 281, 389, 461]
model: {name: overfeat-accurate, crop: 221}
augment: {scale: 256}
small:
  model.crop: 113
  optim.lr: 0.02
