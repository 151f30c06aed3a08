"""`requirements` and `setup`, for any backend. A backend only supplies a place to run them, and a store."""
