about:
  summary: ZFNet
  paper: zfnet
  table: 3
  protocol: ten-crop
  departures:
    - One mean RGB value is subtracted, not a mean image.
    - The paper's first weights of "0.01" are read as N(0, 0.01).
    - The paper gives no weight decay, normalisation constants or test protocol. AlexNet's are used.
    - The paper lowered the rate by hand. Here it drops after 3 epochs without a gain of 0.2 points.
model: {name: zfnet, crop: 224, dropout: 0.5}
init: {scheme: normal}
augment: {scale: 256, region: central-square, flip: true, color_shift: 0}
optim: {lr: 0.01, momentum: 0.9, weight_decay: 5e-4, batch_size: 128, max_filter_rms: 0.1}
schedule: {epochs: 70, kind: plateau, factor: 0.1, patience: 3, threshold: 0.2, max_drops: 3}
small:
  init.scheme: xavier
