extends: zfnet
about:
  summary: The AlexNet replica without layers 3, 4, 6 and 7
model: {name: alexnet-no3467}
small:
  optim.lr: 0.002  # with only three convolutions before it, the output layer gets large inputs
