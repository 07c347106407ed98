summary: Seven fast and seven accurate OverFeat nets (table 2)
protocol: fine-stride
scales: [245, 281, 389, 461]
rows:
  1 fast: overfeat-fast
  7 fast: {nets: {overfeat-fast: 7}}
  1 accurate: overfeat-accurate
  7 accurate: {nets: {overfeat-accurate: 7}}
claims:
  Seven nets beat one: [[7 fast, 1 fast], [7 accurate, 1 accurate]]
