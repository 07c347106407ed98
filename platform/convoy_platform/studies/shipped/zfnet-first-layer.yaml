summary: ZFNet's 7x7 first filters at stride 2 against AlexNet's 11x11 at stride 4 (tables 2 and 3)
notes: As in the paper, ZFNet also has a stride of 2 in its second layer, and no groups.
protocol: ten-crop
rows:
  AlexNet: alexnet-replica
  ZFNet: zfnet
claims:
  Smaller first filters and stride help: [ZFNet, AlexNet]
