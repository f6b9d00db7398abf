# A certified layer-wise network for your own images. Strides, ε and epochs are derived from the data.
dataset: own
auto: true
compare: true
layers:
  - {neurons: 12, spare: 4, kernel: 5, effort: 0.25, anchor: 0.8, selectivity: 0.3}
  - {neurons: 20, spare: 6, kernel: 3, padding: 1, effort: 0.5, anchor: 0.5, selectivity: 0.5}
  - {neurons: 32, spare: 10, kernel: 3, padding: 1, anchor: 0.45, selectivity: 0.5}
rules: {terms: 16}
augmentation: {zoom: 0.1, turn: 10, brightness: 0.25}
training: {epochs: 45, retry_epochs: 20, head_epochs: 10, batch_size: 64, optimiser: soap,
           learning_rate: 0.005, head_rate: 3, sparsity: 0}
robustness: {method: certified, overshoot: 1, clean_share: 0.7}
review: {rounds: 2, patience: 1}
