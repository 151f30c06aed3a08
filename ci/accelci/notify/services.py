"""What each chat service takes, and how it says that it has refused a message."""

import base64
import contextlib
import hmac
import json
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Protocol

import requests
from requests.adapters import HTTPAdapter, Retry

from accelci.errors import NotifyError
from accelci.masking.mask import MASK
from accelci.notify.message import Message
from accelci.report.text import one_line

MOST_BYTES = 4_000  # Slack splits a longer text. Feishu and DingTalk take 20 KB
_SILENT_SECONDS = 10
_REPLY_BYTES = 16_384
# Only where the message is known not to have arrived, so that none comes twice.
_RETRY = Retry(
    total=2,
    read=False,
    other=0,
    status_forcelist=(429, 503),
    allowed_methods=None,
    backoff_factor=1,
    respect_retry_after_header=False,
    raise_on_status=False,
)
# The words of these errors hold the address, so only their kind is told.
_FAULTS: dict[type[Exception], str] = {
    requests.exceptions.SSLError: "its TLS certificate or handshake is not valid",
    requests.exceptions.ProxyError: "the proxy did not connect to it",
    requests.Timeout: "it gave no answer in time",
    requests.ConnectionError: "the connection to it failed",
    ValueError: "the address or the proxy is not a valid URL",
}


class Service(Protocol):
    """One place that a message goes to."""

    @property
    def name(self) -> str: ...

    def send(self, message: Message) -> None:
        """Raises NotifyError unless the service has said that it took the message."""


def quoted(reply: str) -> str:
    """A service may repeat the address. It is masked before it is cut."""
    return one_line(MASK.text(reply), 200)


def _signature(key: str, text: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


@dataclass(frozen=True, repr=False)
class Webhook(ABC):
    """Owns an address that takes one JSON request for each message."""

    url: str
    secret: str | None = None  # signs the request
    name: str = field(default="", kw_only=True)
    most_bytes: ClassVar[int] = MOST_BYTES

    @abstractmethod
    def _body(self, message: Message, text: str) -> dict[str, object]: ...

    @abstractmethod
    def _accepts(self, reply: str, fields: dict[str, Any]) -> bool:
        """Most services refuse inside a reply with the status 200, and so may a proxy."""

    def _query(self) -> dict[str, str]:
        return {}

    def send(self, message: Message) -> None:
        try:
            status, reply = self._post(self._body(message, message.text(self.most_bytes)))
        except (OSError, ValueError) as error:
            fault = next((words for kind, words in _FAULTS.items() if isinstance(error, kind)), type(error).__name__)
            raise NotifyError(fault) from None
        fields = None
        with contextlib.suppress(ValueError, RecursionError):
            fields = json.loads(reply)
            reply = json.dumps(fields, ensure_ascii=False)  # so that Chinese can be read
        if not (200 <= status < 300 and self._accepts(reply, fields if isinstance(fields, dict) else {})):
            raise NotifyError(f"it refused the message with HTTP {status}: {quoted(reply) or 'no reason'}")

    def _post(self, body: dict[str, object]) -> tuple[int, str]:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            response = session.post(
                self.url,
                params=self._query(),
                data=json.dumps(body, ensure_ascii=False).encode(),
                headers={"Content-Type": "application/json; charset=utf-8"},
                timeout=_SILENT_SECONDS,
                allow_redirects=False,  # a redirected POST becomes a GET, which succeeds with no message
                stream=True,
            )
            with response:
                reply = b"".join(islice(response.iter_content(1), _REPLY_BYTES))
                return response.status_code, reply.decode(errors="replace")


class Feishu(Webhook):
    """A custom bot of Feishu or Lark."""

    def _body(self, message: Message, text: str) -> dict[str, object]:
        now = str(int(time.time()))
        signed = {"timestamp": now, "sign": _signature(f"{now}\n{self.secret}", "")} if self.secret else {}
        return {"msg_type": "text", "content": {"text": text}, **signed}

    def _accepts(self, reply: str, fields: dict[str, Any]) -> bool:
        return bool(fields.get("code", fields.get("StatusCode")) == 0)


class WeCom(Webhook):
    """A group bot of WeCom."""

    most_bytes = 2_048

    def _body(self, message: Message, text: str) -> dict[str, object]:
        return {"msgtype": "text", "text": {"content": text}}

    def _accepts(self, reply: str, fields: dict[str, Any]) -> bool:
        return fields.get("errcode") == 0


@dataclass(frozen=True, repr=False)
class DingTalk(Webhook):
    """A custom bot of DingTalk."""

    phones: tuple[str, ...] = ()  # those whom the address itself asks to ping

    def _body(self, message: Message, text: str) -> dict[str, object]:
        return {"msgtype": "text", "text": {"content": text}, "at": {"atMobiles": self.phones, "isAtAll": False}}

    def _query(self) -> dict[str, str]:
        now = str(int(time.time() * 1000))
        return {"timestamp": now, "sign": _signature(self.secret, f"{now}\n{self.secret}")} if self.secret else {}

    def _accepts(self, reply: str, fields: dict[str, Any]) -> bool:
        return fields.get("errcode") == 0


class Slack(Webhook):
    """An incoming webhook of Slack, or the trigger of a workflow there."""

    def _body(self, message: Message, text: str) -> dict[str, object]:
        return {"text": text.replace("&", "&amp;"), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}

    def _accepts(self, reply: str, fields: dict[str, Any]) -> bool:
        return reply.strip() == "ok" or fields.get("ok") is True


class PlainWebhook(Webhook):
    """Any other receiver."""

    def _body(self, message: Message, text: str) -> dict[str, object]:
        return {"text": text, "verdict": message.verdict, "partial": message.partial, "link": message.link}

    def _accepts(self, reply: str, fields: dict[str, Any]) -> bool:
        # It may be a relay to one of the services above.
        return not fields.get("errcode") and fields.get("ok") is not False
