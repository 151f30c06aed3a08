"""Cards that a run left alone. Its record holds most of this only in the words of its warnings."""

import re

from accelci.model import Quarantine, Run

_NOT_USED = re.compile(r"([^\s:]+):([0-9]{1,9}) on (.+?) is not used: it is (.*)", re.DOTALL)


def withheld_cards(run: Run) -> dict[tuple[str, str, int], str]:
    """By host, vendor and device: what each was last said to be, such as `sick: ...` or `quarantined since ...`."""
    return {_card(said): said[4] for said in map(_NOT_USED.match, run.warnings) if said}


def advice_on(card: Quarantine, run: Run) -> str:
    """The commands that lift a new quarantine and reset its card."""
    opening = _announcement(card)
    return next((warning.removeprefix(opening) for warning in run.warnings if warning.startswith(opening)), "")


def other_warnings(run: Run) -> list[str]:
    """Without those that tell of the run's own quarantines."""
    openings = tuple(map(_announcement, run.quarantines))
    cards = {(card.host, card.vendor, card.device) for card in run.quarantines}
    return [
        warning
        for warning in run.warnings
        if not warning.startswith(openings) and not ((said := _NOT_USED.match(warning)) and _card(said) in cards)
    ]


def _card(said: re.Match[str]) -> tuple[str, str, int]:
    return said[3], said[1], int(said[2])


def _announcement(card: Quarantine) -> str:
    return f"{card.vendor} device {card.device} on {card.host} is quarantined: {card.reason}. "
