# Lines, then parts of digits, then a rule for each class. Certifies the label and the explanation.
contrast: {low: 0.3, high: 0.5}
layers:
  - {neurons: 8, spare: 2, kernel: 7, padding: 3, effort: 0.06, anchor: 0.92, selectivity: 0.8}
  - {neurons: 44, anchor: 0.4, selectivity: 0.9}
rules: {terms: 16}
training: {epochs: 7, retry_epochs: 2, head_epochs: 2, learning_rate: 0.01, head_rate: 1,
           triage: 0.1, sparsity: 0, correlation: 0}
robustness: {method: certified, overshoot: 1, clean_share: 0.15, explanation: 0.1}
review: {rounds: 2, patience: 1}
