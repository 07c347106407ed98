summary: One AlexNet and five (table 2)
protocol: ten-crop
rows:
  1 net: alexnet
  5 nets: {nets: {alexnet: 5}}
claims:
  Five nets beat one: [5 nets, 1 net]
