"""Networks that classify by similarity to learned prototypes (Huai et al. 2022)."""
