"""The addresses that `notify` sends to. Whoever knows one can write to that chat."""

import re

NOTIFY_VARIABLE = "ACCELCI_NOTIFY"
_SHORTEST_TOKEN = 16  # a shorter part of an address may be an ordinary word


def addresses_in(text: str) -> list[str]:
    """Apprise's users also put commas between them."""
    return [address for word in re.split(r"\s+|,(?=\w+://)", text) if (address := word.strip(",\"'\ufeff"))]


def secrets_of(address: str) -> list[str]:
    """Its path and each token by itself, as an error or a reply may repeat them. Failing those, all of it."""
    rest = re.sub(r"^https?://([^/@]*@)?[^/]*|^\w+://", r"\1", address)
    parts = [part for part in (rest, *re.split(r"[/?&=@:#]", rest)) if len(part) >= _SHORTEST_TOKEN]
    return parts or ([address] if "://" in address else [])
