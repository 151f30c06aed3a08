"""From a host's settings to the variables that tools read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from accelci.config.host import HostSettings

_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_INDEXES = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX")
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LOGIN = re.compile(r"(?<=://)([^/\s]+)@")


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def without_logins(settings: HostSettings) -> HostSettings:
    proxy, index = (address and without_login(address) for address in (settings.proxy, settings.index))
    return replace(settings, proxy=proxy, index=index)


def secrets_of(settings: HostSettings, *environments: Mapping[str, str]) -> Iterator[str]:
    """Also those of a proxy or an index that came by a variable."""
    names = (*_PROXIES, *_INDEXES, "PIP_EXTRA_INDEX_URL")
    inherited = (environ.get(name, "") for environ in environments for name in names)
    for login in _LOGIN.findall(" ".join([settings.proxy or "", settings.index or "", *inherited])):
        secret = login.partition(":")[2] or login.rstrip(":")  # a token can stand alone
        yield from (secret, unquote(secret), unquote(login))


def variables(settings: HostSettings, bundle: str, base: Mapping[str, str], written: Iterable[str]) -> dict[str, str]:
    """What to add to `base`. `bundle` is where the CA bundle lies there. What the workflow has `written` stays."""
    added: dict[str, str] = {}
    if settings.proxy:
        added |= dict.fromkeys(_PROXIES, settings.proxy)
    if settings.index:
        added |= dict.fromkeys(_INDEXES, settings.index)
        if settings.index.startswith("http://"):  # or pip would pass over it
            hosts = [base.get("PIP_TRUSTED_HOST", ""), urlsplit(settings.index).netloc.rpartition("@")[2]]
            added["PIP_TRUSTED_HOST"] = " ".join(hosts).strip()
    if settings.ca_bundle:
        added |= dict.fromkeys(_BUNDLES, bundle)
    kept = {name.lower() for name in written}
    added = {name: value for name, value in added.items() if name.lower() not in kept}
    if settings.proxy or any(base.get(name) for name in (*_PROXIES, "all_proxy", "ALL_PROXY")):
        inherited = f"{base.get('no_proxy', '')},{base.get('NO_PROXY', '')}".replace(" ", "").split(",")
        direct = dict.fromkeys(filter(None, [*_LOOPBACK, *settings.no_proxy, *inherited]))
        added |= dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if "*" in direct else ",".join(direct))
    return added
