summary: OverFeat's fast and accurate nets, by coarse and fine stride and at 1, 4 and 6 scales (table 2)
protocol: fine-stride
rows:
  fast 1 scale coarse: {nets: overfeat-fast, protocol: coarse-stride, scales: 245}
  fast 1 scale: {nets: overfeat-fast, scales: 245}
  fast 4 scales: {nets: overfeat-fast, scales: [245, 281, 389, 461]}
  fast 6 scales: {nets: overfeat-fast, scales: [245, 281, 317, 389, 425, 461]}
  accurate 10 crops: {nets: overfeat-accurate, protocol: ten-crop}
  accurate 4 scales: {nets: overfeat-accurate, scales: [245, 281, 389, 461]}
claims:
  The fine stride helps: [fast 1 scale, fast 1 scale coarse]
  Six scales beat one: [fast 6 scales, fast 1 scale]
  The accurate net beats the fast one: [accurate 4 scales, fast 4 scales]
