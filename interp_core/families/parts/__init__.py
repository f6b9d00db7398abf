"""Part concepts over a pretrained backbone, under a rule head."""
