extends: vgg-a
about:
  summary: VGG-A with local response normalisation at S=256, from random weights
model: {name: vgg-a-lrn}
