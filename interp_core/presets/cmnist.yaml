# The network of cmnist-paper, with certified (IBP) training.
dataset: cmnist
layers:
  - {neurons: 5, spare: 3, stride: 2, coherence: 0.92}
training: {epochs: 20, retry_epochs: 12, head_epochs: 10, learning_rate: 0.01, triage: 0.5,
           sparsity: 0}
robustness: {method: certified, overshoot: 1, clean_share: 0.5}
