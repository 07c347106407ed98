extends: zfnet
about:
  summary: AlexNet as Zeiler and Fergus trained it
model: {name: alexnet}
