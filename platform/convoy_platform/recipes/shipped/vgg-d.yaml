extends: vgg-a
about:
  summary: VGG-D (16 layers) at S=256, from a trained VGG-A
  starts_from: vgg-a
model: {name: vgg-d}
