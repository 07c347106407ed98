summary: AlexNet with layers removed (table 3)
protocol: ten-crop
rows:
  whole: alexnet-replica
  without 3 and 4: alexnet-no34
  without 7: alexnet-no7
  without 6 and 7: alexnet-no67
  without all four: alexnet-no3467
claims:
  Layer 7 can go: {no_better: [whole, without 7]}
  Removing either pair costs accuracy: [[whole, without 3 and 4], [whole, without 6 and 7]]
  Removing both pairs costs more: [[without 3 and 4, without all four], [without 6 and 7, without all four]]
