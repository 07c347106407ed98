about:
  summary: AlexNet, in its two groups
  paper: alexnet
  table: 2
  protocol: ten-crop
  departures:
    - One mean RGB value is subtracted, not a mean image.
    - The raised biases start at 0.1. With the paper's 1, Caffe's replica did not train.
    - The paper lowered the rate by hand. Here it drops after 3 epochs without a gain of 0.2 points.
model: {name: alexnet, crop: 224, dropout: 0.5}
init: {scheme: normal, bias: 0.1, bias_layers: [conv2, conv4, conv5, fc6, fc7]}
augment: {scale: 256, region: central-square, flip: true, color_shift: 0.1}
optim: {lr: 0.01, momentum: 0.9, weight_decay: 5e-4, batch_size: 128}
schedule: {epochs: 90, kind: plateau, factor: 0.1, patience: 3, threshold: 0.2, max_drops: 3}
small:
  # N(0, 0.01) suits the full width only. At a quarter of it, each layer halves the signal once more.
  init.scheme: xavier
