# One certified dense layer for your own table. A neuron has at most three input features.
dataset: own
auto: true
compare: true
layers:
  - {neurons: 16, inputs: 3}
training: {epochs: 80, retry_epochs: 40, head_epochs: 20, batch_size: 64, optimiser: soap,
           learning_rate: 0.01, sparsity: 0, weight_decay: 0.001, balance_min_count: 20}
robustness: {method: certified, overshoot: 1, clean_share: 0.5}
review: {rounds: 2, patience: 1}
