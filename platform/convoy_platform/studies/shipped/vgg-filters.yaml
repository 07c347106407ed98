summary: VGG-B against a net with one 5x5 convolution for each pair of 3x3
notes:
  - The paper gives no errors here, only that the shallow net's top-1 error is 7% higher.
  - The shallow net can take no convolution from A, so both nets start from random weights.
nets:
  3x3 pairs: {extends: vgg-b, from: null}
  5x5: vgg-b-5x5
claims:
  Pairs of small filters beat one large filter: [3x3 pairs, 5x5]
