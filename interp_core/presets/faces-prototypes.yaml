# AutoRMI on the AT&T faces, with the 250/50/100 split of Huai et al. (2022).
family: prototypes
dataset: faces
split: {test: 0.25, validation: 0.125}
layers:
  - {neurons: 16, kernel: 8, stride: 4, padding: 2, pool: 1}
  - {neurons: 32, kernel: 4, stride: 2, padding: 1, pool: 1}
  - {neurons: 64, kernel: 4, stride: 2, padding: 1, pool: 1}
prototypes: {hidden: [128], latent: 48}
augmentation: {shift: 5, zoom: 0.1, turn: 10, mirror: true}
training: {epochs: 200, batch_size: 50, optimiser: soap, learning_rate: 0.002}
robustness: {method: certified, eps: 0.01, clean_share: 0.5, explanation: 0.1}
evaluation: {eps: [0.005, 0.01, 0.03]}
