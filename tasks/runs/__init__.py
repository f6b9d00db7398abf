"""A run's records, and the state that is derived from them."""
