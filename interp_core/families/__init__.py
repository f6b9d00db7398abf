"""The model families, and the operations that apply to any of them."""
