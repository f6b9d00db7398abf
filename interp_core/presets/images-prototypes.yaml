# A certified prototype network for your own images. Strides, ε and epochs are derived from the data.
family: prototypes
dataset: own
auto: true
compare: true
layers:
  - {neurons: 16, kernel: 4, pool: 1}
  - {neurons: 32, kernel: 3, stride: 2, padding: 1, pool: 1}
  - {neurons: 64, kernel: 3, stride: 2, padding: 1, pool: 1}
prototypes: {hidden: [128], latent: 32}
augmentation: {zoom: 0.1, turn: 10, brightness: 0.25}
training: {epochs: 90, batch_size: 64, optimiser: soap, learning_rate: 0.002}
robustness: {method: certified, clean_share: 0.6, explanation: 0.1}
