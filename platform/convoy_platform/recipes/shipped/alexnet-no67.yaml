extends: zfnet
about:
  summary: The AlexNet replica without layers 6 and 7
model: {name: alexnet-no67}
