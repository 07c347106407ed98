extends: zfnet
about:
  summary: ZFNet with 8,192 units in layers 6 and 7
model: {name: zfnet-fc8192}
