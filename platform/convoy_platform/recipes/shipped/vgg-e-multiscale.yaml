extends: vgg-e-384
about:
  summary: VGG-E fine-tuned with S drawn from 256 to 512
  starts_from: vgg-e-384
  departures:
    - The paper gives no rate for the multi-scale stage. Here it is that of the S=384 stage.
augment: {scale: [256, 512]}
