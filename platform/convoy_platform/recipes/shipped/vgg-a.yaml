about:
  summary: VGG-A (11 layers) at S=256, from random weights
  paper: vgg
  table: 3
  departures:
    - Random layers start from Xavier's rule. With the paper's N(0, 0.01), init.scheme=normal, they can stay at chance.
    - The paper does not say when accuracy counts as stalled. Here it is 3 epochs without a gain of 0.2 points.
model: {name: vgg-a, crop: 224, dropout: 0.5}
init: {scheme: xavier}
augment: {scale: 256, flip: true, color_shift: 0.1}
optim: {lr: 0.01, momentum: 0.9, weight_decay: 5e-4, batch_size: 256}
schedule: {epochs: 74, kind: plateau, factor: 0.1, patience: 3, threshold: 0.2, max_drops: 3}
