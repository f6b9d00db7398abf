family: prototypes
dataset: mnist
layers:
  - {neurons: 8, stride: 3, pool: 1}
prototypes: {hidden: [48], latent: 12, step: 10, most: 30}
training: {epochs: 8, head_epochs: 1, batch_size: 64, learning_rate: 0.006}
robustness: {method: certified, eps: 0.02, explanation: 0.1, clean_share: 0.5}
review: {rounds: 2}
evaluation:
  eps: [0.02, 0.1]
  shard_size: 30
  budget: {steps: 5, auto_pgd_steps: 5, queries: 10}
