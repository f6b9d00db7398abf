# The mnist preset, sized for the 5,000 images of mnist-sample.
contrast: {low: 0.3, high: 0.5}
layers:
  - {neurons: 8, spare: 2, kernel: 7, padding: 3, effort: 0.15, anchor: 0.9, selectivity: 0.8}
  - {neurons: 24, spare: 6, anchor: 0.55, selectivity: 1.1}
rules: {terms: 8}
training: {epochs: 16, retry_epochs: 6, head_epochs: 8, batch_size: 64, learning_rate: 0.014,
           head_rate: 1, triage: 0.2, sparsity: 0, correlation: 0}
robustness: {method: certified, eps: 0.1, overshoot: 1, explanation: 0.25}
review: {rounds: 2, patience: 1}
evaluation: {eps: [0.05, 0.1], shard_size: 500}
