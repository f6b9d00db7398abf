# AutoRMI (Huai et al. 2022) without certified training: on photographs, IBP costs too much accuracy.
family: prototypes
dataset: cifar10
layers:
  - {neurons: 32, kernel: 3, padding: 1, pool: 2}
  - {neurons: 64, kernel: 3, padding: 1, pool: 1}
  - {neurons: 64, kernel: 3, padding: 1, pool: 2}
  - {neurons: 112, kernel: 3, padding: 1, pool: 1}
  - {neurons: 112, kernel: 3, padding: 1, pool: 2}
  - {neurons: 256, kernel: 3, padding: 1, pool: 4}
prototypes: {hidden: [], latent: 64, batch_norm: true}
augmentation: {shift: 3, mirror: true}
training: {epochs: 30, batch_size: 256, optimiser: soap, soap_side: 600, learning_rate: 0.003, weight_decay: 0.0001}
evaluation: {eps: [0.03137]}
