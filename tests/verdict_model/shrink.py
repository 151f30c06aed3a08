"""Makes a scenario as small as it can be while it still shows its fault."""

from dataclasses import MISSING, fields, is_dataclass, replace


def shrink(scenario, shows_fault):
    while smaller := next(filter(shows_fault, filter(_is_sound, _smaller(scenario))), None):
        scenario = smaller
    return scenario


def _smaller(value):
    """Each way to leave out one item, or to give one field its default."""
    if is_dataclass(value):
        for field in fields(value):
            now = getattr(value, field.name)
            if field.default not in (MISSING, now):
                yield replace(value, **{field.name: field.default})
            if field.name not in ("shard", "tests_for"):
                yield from (replace(value, **{field.name: part}) for part in _smaller(now))
    elif isinstance(value, tuple):
        for place in range(len(value) if len(value) > 1 else 0):
            yield value[:place] + value[place + 1 :]
        for place, item in enumerate(value):
            yield from ((*value[:place], part, *value[place + 1 :]) for part in _smaller(item))


def _is_sound(scenario):
    used = [*(cell.needs for cell in scenario.cells), *(getattr(step, "cells", ()) for step in scenario.steps)]
    return {name for names in used for name in names} <= {cell.name for cell in scenario.cells}


def in_short(value):
    """As Python, without the fields that have their defaults."""
    if is_dataclass(value):
        given = [(field, now) for field in fields(value) if (now := getattr(value, field.name)) != field.default]
        parts = (in_short(now) if field.default is MISSING else f"{field.name}={in_short(now)}" for field, now in given)
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(in_short, value))}{',' if len(value) == 1 else ''})"
    return repr(value)
