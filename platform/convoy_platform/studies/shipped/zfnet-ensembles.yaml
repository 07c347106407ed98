summary: One ZFNet, five, and five with a wide one (table 2)
protocol: ten-crop
rows:
  1 net: zfnet
  5 nets: {nets: {zfnet: 5}}
  5 and a wide one: {nets: {zfnet: 5, zfnet-wide: 1}}
claims:
  Five nets beat one: [5 nets, 1 net]
  A wide net adds to them: [5 and a wide one, 5 nets]
