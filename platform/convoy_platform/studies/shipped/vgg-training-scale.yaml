summary: VGG trained at S = 256, at S = 384 and with S jittered from 256 to 512 (table 3)
protocol: dense
rows:
  C 256: vgg-c
  C 384: vgg-c-384
  C jittered: vgg-c-multiscale
  D 256: vgg-d
  D 384: vgg-d-384
  D jittered: vgg-d-multiscale
  E 256: vgg-e
  E 384: vgg-e-384
  E jittered: vgg-e-multiscale
claims:
  Jitter helps:
    - [C jittered, C 256]
    - [C jittered, C 384]
    - [D jittered, D 256]
    - [D jittered, D 384]
    - [E jittered, E 256]
    - [E jittered, E 384]
