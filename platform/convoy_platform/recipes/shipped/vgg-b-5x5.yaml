extends: vgg-a
about:
  summary: VGG-B with one 5x5 convolution for each pair of 3x3, the paper's shallow control
  table: text
  protocol: center
model: {name: vgg-b-5x5}
