extends: zfnet
about:
  summary: The AlexNet replica with 8,192 units in layers 6 and 7
model: {name: alexnet-fc8192}
