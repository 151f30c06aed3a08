"""A stand-in for GitHub's API on loopback. It holds requests to GitHub's rules, and can be told to misbehave."""

from support.github import contents, issues  # noqa: F401 - they add their routes
from support.github.labels import put_label
from support.github.messages import DROP, HANG, LOST, Reply
from support.github.server import GitHub
from support.github.state import BOT, TOKEN, token_with

__all__ = ["BOT", "DROP", "HANG", "LOST", "TOKEN", "GitHub", "Reply", "put_label", "token_with"]
