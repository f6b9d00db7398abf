# The network of mnist-paper, trained against an attack, with no proof.
layers:
  - {neurons: 10, spare: 2, effort: 0.3, anchor: 0.8, selectivity: 0.5}
  - {neurons: 20, spare: 6, anchor: 0.5, selectivity: 1}
training: {epochs: 8, retry_epochs: 3, head_epochs: 1, learning_rate: 0.005, sparsity: 0}
robustness: {method: adversarial, eps: 0.3, clean_share: 0.05, attack_steps: 4}
review: {rounds: 2, patience: 1}
