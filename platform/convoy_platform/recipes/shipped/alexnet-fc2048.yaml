extends: zfnet
about:
  summary: The AlexNet replica with 2,048 units in layers 6 and 7
model: {name: alexnet-fc2048}
