summary: VGG's seven-net entry, and D with E (table 6)
notes: In the paper's seven nets, the jittered D had only its fully connected layers fine-tuned. Here it has all.
protocol: dense
scales: three
rows:
  E alone: vgg-e-multiscale
  7 nets: [vgg-c, vgg-c-384, vgg-d, vgg-d-384, vgg-d-multiscale, vgg-e, vgg-e-384]
  D+E dense: [vgg-d-multiscale, vgg-e-multiscale]
  D+E crops: {nets: [vgg-d-multiscale, vgg-e-multiscale], protocol: multi-crop}
  D+E both: {nets: [vgg-d-multiscale, vgg-e-multiscale], protocol: dense+multi-crop}
claims:
  Two nets beat one: [D+E dense, E alone]
  The two best nets beat the seven: [D+E dense, 7 nets]
