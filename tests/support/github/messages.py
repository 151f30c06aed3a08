"""What goes in and out of the server, and the faults that can stand in for a reply."""

from dataclasses import dataclass, field

DROP = "close the connection without a reply"
HANG = "never reply"
LOST = "do it, then close the connection without a reply"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object
    operation: str = ""  # its id in GitHub's description
    login: str = ""


@dataclass
class Reply:
    status: int
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


class Refused(Exception):
    def __init__(self, status, message, errors=(), headers=None):
        details = {"errors": [{"code": "custom", "message": error} for error in errors]} if errors else {}
        self.reply = Reply(status, {"message": message, **details}, headers or {})
