"""Publishing to GitHub."""
