# Pan and Zhang's MNIST network and loss, with no robust training.
layers:
  - {neurons: 10, effort: 0.08, anchor: 0.98, selectivity: 0.5}
  - {neurons: 20, spare: 8, anchor: 0.55, selectivity: 0.7}
training: {epochs: 10, retry_epochs: 4, head_epochs: 8, learning_rate: 0.005,
           weight_decay: 0.00001}
review: {rounds: 2, patience: 1}
