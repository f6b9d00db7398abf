# The mnist preset with more neurons and long rules, trained for the label's certificate alone.
contrast: {low: 0.33, high: 0.55}
layers:
  - {neurons: 8, spare: 2, kernel: 7, padding: 3, effort: 0.06, anchor: 0.92, selectivity: 0.8}
  - {neurons: 88, anchor: 0.4, selectivity: 0.9}
rules: {terms: 64}
training: {epochs: 12, retry_epochs: 4, head_epochs: 3, learning_rate: 0.01, head_rate: 1,
           triage: 0.1, sparsity: 0, correlation: 0}
robustness: {method: certified, overshoot: 1, clean_share: 0.1}
review: {rounds: 2, patience: 1}
