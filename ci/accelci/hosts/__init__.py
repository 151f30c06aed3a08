"""The machine that owns the cards."""
