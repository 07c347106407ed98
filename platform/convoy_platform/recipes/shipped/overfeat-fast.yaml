about:
  summary: OverFeat's fast net
  paper: overfeat
  table: 2
  protocol: fine-stride
  scales: [245, 281, 317, 389, 425, 461]
  departures:
    - The paper gives no length. Here it is 90 epochs.
    - The paper gives no normalisation of pixels. That of the released weights is used.
    - Each visit to an image takes a new random crop, where the paper fixed 5 crops and their mirrors.
    - The paper's test sizes suit the accurate net. For the fast net, each side goes to the nearest of 247 + 32k.
model: {name: overfeat-fast, crop: 231, dropout: 0.5}
init: {scheme: normal}
pixels: {mean: 118.380948, std: 61.896913}
augment: {scale: 256, flip: true, color_shift: 0}
optim: {lr: 0.05, momentum: 0.6, weight_decay: 1e-5, batch_size: 128}
schedule: {epochs: 90, kind: fixed, factor: 0.5, drop_at: [30, 50, 60, 70, 80]}
small:
  model.crop: 103  # the least that leaves the classifier a 2 x 2 window
  init.scheme: he
  schedule.epochs: 30
