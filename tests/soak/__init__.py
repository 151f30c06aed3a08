"""The soak: real runs of seeded scenarios, with kills at random moments. `make soak` starts it."""
