"""Operations on stored runs: export, verification, prediction and maintenance."""
