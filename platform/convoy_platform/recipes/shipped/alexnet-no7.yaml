extends: zfnet
about:
  summary: The AlexNet replica without layer 7
model: {name: alexnet-no7}
