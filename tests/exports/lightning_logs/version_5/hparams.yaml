lr: 0.01
seed: 2
