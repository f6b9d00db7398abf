# AutoRMI (Huai et al. 2022), with certified training of the label and of the top 3 prototypes.
family: prototypes
layers:
  - {neurons: 32, kernel: 4, stride: 2, padding: 1, pool: 1}
  - {neurons: 64, kernel: 4, stride: 2, padding: 1, pool: 1}
prototypes: {hidden: [256], latent: 32, saturation: 1.2, reconstruction: 1.5, step: 10, gain: 0.1}
augmentation: {shift: 1}
training: {epochs: 22, head_epochs: 1, batch_size: 256, optimiser: soap, soap_side: 512,
           learning_rate: 0.002, triage: 0.5}
robustness: {method: certified, overshoot: 1, clean_share: 0.5, explanation: 0.3}
