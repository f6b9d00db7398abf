# A certified prototype network for your own table. ε and epochs are derived from the data.
family: prototypes
dataset: own
auto: true
compare: true
prototypes: {hidden: [128], latent: 16}
training: {epochs: 60, batch_size: 64, optimiser: soap, learning_rate: 0.003, weight_decay: 0.001,
           balance_min_count: 20}
robustness: {method: certified, clean_share: 0.5, explanation: 0.1}
