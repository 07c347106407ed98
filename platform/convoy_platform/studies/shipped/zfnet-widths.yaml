summary: Wider and narrower fully connected and middle layers (table 3)
protocol: ten-crop
rows:
  AlexNet: alexnet-replica
  AlexNet FC 2048: alexnet-fc2048
  AlexNet FC 8192: alexnet-fc8192
  ZFNet: zfnet
  ZFNet FC 2048: zfnet-fc2048
  ZFNet FC 8192: zfnet-fc8192
  ZFNet wide middle: zfnet-wide
  ZFNet wide middle FC 8192: zfnet-wide-fc8192
claims:
  The width of the fully connected layers matters little:
    alike: [[AlexNet, AlexNet FC 2048], [AlexNet, AlexNet FC 8192], [ZFNet, ZFNet FC 2048], [ZFNet, ZFNet FC 8192]]
    within: 2.5
  Wider middle layers help: [ZFNet wide middle, ZFNet]
  Widening both gains nothing more: {no_better: [ZFNet wide middle FC 8192, ZFNet wide middle]}
