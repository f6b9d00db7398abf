"""Per-sample certification and attacks on test data, and the metrics computed from them."""
