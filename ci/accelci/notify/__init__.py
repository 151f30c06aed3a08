"""A run's verdict as a chat message, and the services that take it."""
