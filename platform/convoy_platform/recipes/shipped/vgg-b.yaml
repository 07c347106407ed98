extends: vgg-a
about:
  summary: VGG-B (13 layers) at S=256, from a trained VGG-A
  starts_from: vgg-a
model: {name: vgg-b}
