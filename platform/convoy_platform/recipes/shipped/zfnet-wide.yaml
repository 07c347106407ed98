extends: zfnet
about:
  summary: ZFNet with 512, 1,024 and 512 maps in layers 3 to 5
model: {name: zfnet-wide}
