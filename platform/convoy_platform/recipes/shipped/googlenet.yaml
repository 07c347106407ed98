about:
  summary: GoogLeNet, with both auxiliary heads
  paper: googlenet
  table: 3
  protocol: 144-crop
  departures:
    - The paper gives no rate, batch, decay, first weights or length. Those of Caffe's replica are used.
    - Training is synchronous, where the paper's was not.
    - Polyak averaging is a moving average over about one epoch.
    - The augmentation is the one that the authors recommended after the competition.
model: {name: googlenet, crop: 224, dropout: 0.4}
init: {scheme: xavier, bias: 0.2}
augment: {scale: 256, region: area, min_area: 0.08, random_filter: true, flip: true, photometric: 0.5, color_shift: 0.1}
optim: {lr: 0.01, momentum: 0.9, weight_decay: 2e-4, batch_size: 32, auxiliary_weight: 0.3, average_epochs: 1}
schedule: {epochs: 250, kind: periodic, factor: 0.96, drop_every: 8}
small:
  optim.batch_size: 64
