summary: VGG-A and D on all, 30% and 10% of the training images, with and without augmentation
notes:
  - Every net starts from random weights, and has the same epochs and so fewer steps on fewer images.
  - A plain net sees each image's whole central square, with no flip or colour shift, and is scored on that too.
overfitting: true
nets:
  A: vgg-a
  A 30%: {extends: A, subset.fraction: 0.3}
  A 10%: {extends: A, subset.fraction: 0.1}
  A plain: {extends: A, augment: {scale: 224, region: central-square, flip: false, color_shift: 0}}
  A plain 30%: {extends: A plain, subset.fraction: 0.3}
  A plain 10%: {extends: A plain, subset.fraction: 0.1}
  D: {extends: vgg-d, from: null}
  D 30%: {extends: D, subset.fraction: 0.3}
  D 10%: {extends: D, subset.fraction: 0.1}
  D plain: {extends: D, augment: {scale: 224, region: central-square, flip: false, color_shift: 0}}
  D plain 30%: {extends: D plain, subset.fraction: 0.3}
  D plain 10%: {extends: D plain, subset.fraction: 0.1}
claims:
  More images help: [[A, A 30%, A 10%], [D, D 30%, D 10%]]
  Augmentation helps: [[A, A plain], [D, D plain]]
  Depth helps with all the images: [D, A]
  Depth does not help with a tenth of them: {no_better: [D 10%, A 10%]}
