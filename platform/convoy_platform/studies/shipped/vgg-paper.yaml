summary: The whole VGG paper on classification, from net A to the final ensemble
include: [vgg-depth, vgg-filters, vgg-training-scale, vgg-test-scales, vgg-multi-crop, vgg-ensembles]
