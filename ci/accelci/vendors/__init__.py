"""Makes of card."""
