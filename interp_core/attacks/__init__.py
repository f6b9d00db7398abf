"""L∞ adversarial attacks. Call them through `attack`, which verifies their candidates."""
