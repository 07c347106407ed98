format: 1
extends: vgg-a
model: {width: 0.0078125, crop: 32}
init: {scheme: he, bias: 0.1}
augment: {scale: [32, 40]}
optim: {batch_size: 2, lr: 0.0001}
schedule: {max_steps: 6}
checkpoint: {keep: 1}
compute: {precision: fp32}
resources: {device: cpu}
log_every_steps: 2
