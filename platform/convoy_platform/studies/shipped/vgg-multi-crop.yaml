summary: Dense scoring, 150 crops, and both together (table 5)
scales: three
rows:
  D dense: {nets: vgg-d-multiscale, protocol: dense}
  D crops: {nets: vgg-d-multiscale, protocol: multi-crop}
  D both: {nets: vgg-d-multiscale, protocol: dense+multi-crop}
  E dense: {nets: vgg-e-multiscale, protocol: dense}
  E crops: {nets: vgg-e-multiscale, protocol: multi-crop}
  E both: {nets: vgg-e-multiscale, protocol: dense+multi-crop}
claims:
  Crops beat dense scoring: [[D crops, D dense], [E crops, E dense]]
  Both together beat either: [[D both, D dense], [D both, D crops], [E both, E dense], [E both, E crops]]
