dataset: mnist
layers:
  - {neurons: 3, stride: 2, pool: 1, coherence: 0.8}
  - {neurons: 4, kernel: 3, stride: 2, pool: 1, simplicity: 0.5}
training: {epochs: 3, retry_epochs: 2, head_epochs: 2, batch_size: 32,
           learning_rate: 0.01, weight_decay: 0.0001, sparsity: 0.1}
robustness: {method: certified, eps: 0.05}
review: {reviewer: none, rounds: 2, patience: 1}
evaluation:
  eps: [0.02, 0.1]
  shard_size: 30
  budget: {steps: 5, auto_pgd_steps: 5, queries: 10}
