extends: zfnet
about:
  summary: The AlexNet replica without layers 3 and 4
model: {name: alexnet-no34}
