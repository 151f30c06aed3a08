"""Apprise reads its own forms of an address, and sends to each service for which that is enough.

It cannot sign for Feishu or Lark, and takes a refusal by DingTalk or WeCom for success. So those four are sent here.
"""

import logging
from typing import Any

import apprise
from apprise import NotifyType

from accelci.errors import NotifyError
from accelci.notify.message import Message
from accelci.notify.services import MOST_BYTES, DingTalk, Feishu, Service, WeCom, quoted

_REPLY = "Response Details:"  # begins the one line of its debug log that has the service's reason

# Its log holds addresses, so it must reach no handler.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").setLevel(logging.DEBUG)


def apprise_service(address: str) -> Service:
    plugin: Any = apprise.Apprise.instantiate(address, asset=apprise.AppriseAsset(async_mode=False))
    if plugin is None:
        raise NotifyError("Apprise cannot read it. Check its scheme, and that it is whole")
    match address.partition(":")[0].lower():
        case "feishu":
            return Feishu(plugin.notify_url.format(token=plugin.token).rstrip("/"), plugin.user, name="Feishu")
        case "lark":
            return Feishu(plugin.webhook_url, plugin.user, name="Lark")
        case "dingtalk":
            url = plugin.notify_url.format(token=plugin.token)
            return DingTalk(url, plugin.secret, tuple(plugin.targets), name="DingTalk")
        case "wecombot":
            return WeCom(plugin.api_url, name="WeCom")
    return AppriseService(plugin)


class AppriseService:
    """Owns one of Apprise's plugins."""

    def __init__(self, plugin: apprise.NotifyBase) -> None:
        plugin.redirects = False  # a redirected POST becomes a GET, which succeeds with no message
        self._plugin = plugin
        self.name = str(plugin.service_name)

    def send(self, message: Message) -> None:
        title, _, body = message.text(min(MOST_BYTES, self._plugin.body_maxlen)).partition("\n")
        passed = NotifyType.INFO if message.partial else NotifyType.SUCCESS
        kind = {"passed": passed, "failed": NotifyType.FAILURE}.get(message.verdict, NotifyType.WARNING)
        sender = apprise.Apprise(self._plugin, asset=self._plugin.asset)
        with sender.notify(body, title, kind, body_format="text", log_level=logging.DEBUG) as result:
            if not result:
                log = [each for each in result.logs() if each.level != "DEBUG" or each.message.startswith(_REPLY)]
                raise NotifyError(quoted(" ".join(each.message for each in log)) or "Apprise gave no reason")
