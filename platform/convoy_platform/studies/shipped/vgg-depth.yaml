summary: VGG's nets A to E, and A with local response normalisation (table 3, S = 256)
protocol: dense
rows:
  A: vgg-a
  A-LRN: vgg-a-lrn
  B: vgg-b
  C: vgg-c
  D: vgg-d
  E: vgg-e
claims:
  LRN does not help: {no_better: [A-LRN, A]}
  B beats A: [B, A]
  D beats C beats B: [D, C, B]
  The error stops falling at 19 layers: {no_better: [E, D]}
