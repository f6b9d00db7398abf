"""The directory that `interp export` writes: its manifest, signature and integrity checks."""
