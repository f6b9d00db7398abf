"""Networks that are trained and reviewed one layer at a time (Pan and Zhang 2021)."""
