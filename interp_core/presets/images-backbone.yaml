# Part concepts under a rule head, over a frozen backbone that is neither reviewed nor certified.
family: parts
dataset: own
auto: true
compare: true
data: {side: 256}
backbone: {name: vit_small_patch14_reg4_dinov2.lvd142m, stride: 32}
layers:
  - {neurons: 32, kernel: 1, anchor: 0.85}
rules: {terms: 5}
training: {epochs: 16, retry_epochs: 8, head_epochs: 10, batch_size: 64, learning_rate: 0.002,
           head_rate: 3, sparsity: 0.1, balance: true}
review: {rounds: 3, patience: 1}
evaluation: {attack_samples: 16}
