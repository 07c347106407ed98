extends: zfnet
about:
  summary: ZFNet with 2,048 units in layers 6 and 7
model: {name: zfnet-fc2048}
