# The CMNIST network and loss of Pan and Zhang (2021), without robust training.
dataset: cmnist
layers:
  - {neurons: 5, lines: 2, stride: 2, coherence: 0.94}
training: {epochs: 24, retry_epochs: 8, head_epochs: 10, learning_rate: 0.01, weight_decay: 0.0001}
