model: {name: resnet18, crop: 224}
init: {scheme: own}
pixels: {std: 58}
augment: {scale: 256, region: area, color_shift: 0}
optim: {lr: 0.1, weight_decay: 1e-4, batch_size: 256}
schedule: {epochs: 90, kind: periodic, drop_every: 30}
small:
  optim.lr: 0.025
  schedule.kind: fixed
  schedule.epochs: 20
