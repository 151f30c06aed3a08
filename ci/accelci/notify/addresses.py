"""From an address, as a service shows it or as Apprise writes it, to the service."""

import re
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from accelci.errors import NotifyError
from accelci.notify.services import DingTalk, Feishu, PlainWebhook, Service, Slack, WeCom


def service_at(address: str) -> Service:
    """A service is known by its path, since a company can run Feishu, DingTalk or WeCom under its own host's name."""
    if not re.match(r"[\w+]+://", address):
        raise NotifyError("it is not an address. Give the webhook's whole URL, from https:// on")
    if not address.isprintable():
        raise NotifyError("it holds an invisible or invalid character. Copy it again")
    if not re.match(r"https?:", address, re.IGNORECASE):
        from accelci.notify.through_apprise import apprise_service  # slow to import

        return apprise_service(address)
    try:
        url = urlsplit(address)
    except ValueError:
        raise NotifyError("it is not a valid URL") from None
    query, path, host = dict(parse_qsl(url.query)), url.path.rstrip("/"), url.hostname or ""
    secret = query.pop("secret", None) or unquote(url.username or "") or None
    # Neither the secret nor an outdated signature goes to the service.
    kept = urlencode({name: value for name, value in query.items() if name not in ("timestamp", "sign")})
    bare = url._replace(netloc=url.netloc.rpartition("@")[2], query=kept).geturl()
    if "/open-apis/bot/v2/hook/" in path:
        return Feishu(bare, secret, name="Lark" if "lark" in host else "Feishu")
    if path.endswith("/robot/send"):
        return DingTalk(bare, secret, name="DingTalk")
    if path.endswith("/cgi-bin/webhook/send"):
        return WeCom(address, name="WeCom")
    if host in ("hooks.slack.com", "hooks.slack-gov.com") or re.fullmatch(r"/services/T\w+/B\w+/\w+", path):
        return Slack(address, name="Slack")
    return PlainWebhook(address, name="webhook")
