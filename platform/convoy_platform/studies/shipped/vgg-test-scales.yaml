summary: VGG scored at three scales (table 4), beside one scale for the jittered nets
protocol: dense
scales: three
rows:
  B 256: vgg-b
  C 256: vgg-c
  C 384: vgg-c-384
  C jittered: vgg-c-multiscale
  C jittered at one scale: {nets: vgg-c-multiscale, scales: null}
  D 256: vgg-d
  D 384: vgg-d-384
  D jittered: vgg-d-multiscale
  D jittered at one scale: {nets: vgg-d-multiscale, scales: null}
  E 256: vgg-e
  E 384: vgg-e-384
  E jittered: vgg-e-multiscale
  E jittered at one scale: {nets: vgg-e-multiscale, scales: null}
claims:
  Three test scales beat one:
    - [C jittered, C jittered at one scale]
    - [D jittered, D jittered at one scale]
    - [E jittered, E jittered at one scale]
  Jitter in training still helps: [[C jittered, C 256], [D jittered, D 256], [E jittered, E 256]]
