# Laid over the recipe of each of these nets, this makes NET-fast.
nets: [
  vgg-a, vgg-a-lrn, vgg-b, vgg-b-5x5, vgg-c, vgg-d, vgg-e, googlenet, overfeat-fast, overfeat-accurate,
  zfnet, zfnet-fc2048, zfnet-fc8192, zfnet-wide, zfnet-wide-fc8192,
  alexnet, alexnet-no34, alexnet-no7, alexnet-no67, alexnet-no3467, alexnet-fc2048, alexnet-fc8192,
]
about:
  summary: The same net in far fewer epochs, by later methods than its paper's
  is_fast: true
  starts_from: null
  departures:
    - Batch norm follows each convolution in training. It is folded away, so the result is the paper's architecture.
    - The rate makes one cycle, labels are smoothed, and the early crops are small.
    - First weights, augmentation, batch, decay and length are not the paper's. Nobody has tuned them on ImageNet.
init: {scheme: xavier, bias: 0, bias_layers: []}
augment: {region: area, min_area: 0.35, random_filter: false, flip: true, photometric: 0, color_shift: 0.1}
optim:
  lr: 0.05
  momentum: 0.9
  weight_decay: 2e-4
  batch_size: 256
  batch_norm: true
  label_smoothing: 0.1
  max_filter_rms: null
  average_epochs: null
schedule: {epochs: 32, kind: one-cycle, warmup_epochs: 2, resize: [0.57, 0.71, 1, 1]}
small:
  model.dropout: 0
  init.scheme: xavier
  augment.region: anywhere
  optim.lr: 0.02
  optim.weight_decay: 5e-4
  schedule: {epochs: 10, kind: one-cycle, warmup_epochs: 2, resize: [0.5, 1, 1]}
exceptions:
  googlenet:
    # At 32 pixels its last modules would see a single cell.
    small: {optim.lr: 0.1, schedule.epochs: 20, schedule.resize: [1]}
