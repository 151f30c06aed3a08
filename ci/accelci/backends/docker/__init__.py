"""Backend `docker`: one container for each lease."""
