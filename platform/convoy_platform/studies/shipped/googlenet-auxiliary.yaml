summary: GoogLeNet with and without its auxiliary heads
notes: The paper's CVPR version puts their gain at about half a point.
nets:
  with the heads: googlenet
  without: {extends: googlenet, optim.auxiliary_weight: 0}
claims:
  The auxiliary heads help: [with the heads, without]
