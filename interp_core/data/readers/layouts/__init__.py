"""The layouts that image datasets are published in. `registry.py` has the tables of them."""
