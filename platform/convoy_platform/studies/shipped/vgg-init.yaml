summary: VGG-D from a trained A, and from Xavier's, He's and the paper's random weights
protocol: dense
nets:
  from A: vgg-d
  Xavier: {extends: vgg-d, from: null, init.scheme: xavier}
  He: {extends: vgg-d, from: null, init.scheme: he}
  normal: {extends: vgg-d, from: null, init.scheme: normal}
claims:
  From N(0, 0.01), a deep net needs a start from A: [from A, normal]
  With Xavier's rule it does not: {no_better: [from A, Xavier]}
