extends: zfnet
about:
  summary: The wide ZFNet with 8,192 units in layers 6 and 7
model: {name: zfnet-wide-fc8192}
