summary: One GoogLeNet and seven, by 1, 10 and 144 crops (table 3)
notes: The paper's seven shared their first weights, one was wider, and its single net is their best. Here they differ by seed.
rows:
  1 net 1 crop: {nets: googlenet, protocol: center}
  1 net 10 crops: {nets: googlenet, protocol: ten-crop}
  1 net 144 crops: {nets: googlenet, protocol: 144-crop}
  7 nets 1 crop: {nets: {googlenet: 7}, protocol: center}
  7 nets 10 crops: {nets: {googlenet: 7}, protocol: ten-crop}
  7 nets 144 crops: {nets: {googlenet: 7}, protocol: 144-crop}
claims:
  More crops help: {beats: [1 net 144 crops, 1 net 10 crops, 1 net 1 crop], error: top5}
  Seven nets beat one: {beats: [7 nets 144 crops, 1 net 144 crops], error: top5}
