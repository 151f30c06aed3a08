"""What a suite declares of each metric."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from accelci.config import forms
from accelci.model import Better

_PERCENT = r"([0-9]{1,6}(?:\.[0-9]+)?) *%"
_DECIMAL = r"[-+]?(?:[0-9]{1,30}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"


def _share(value: object) -> float:
    if not (match := re.fullmatch(_PERCENT, str(value).strip())):
        raise ValueError(f"{value!r} is not a percentage. Write it with its sign, such as 3%")
    return float(match[1]) / 100


def _number(value: object) -> float:
    if not re.fullmatch(_DECIMAL, str(value).strip()):
        raise ValueError(f"{value!r} is not a number. Write it with no unit, such as 0.95")
    return float(str(value))


def _pattern(value: str) -> str:
    try:
        groups = re.compile(value).groups
    except (re.error, OverflowError) as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(rf"{value!r} must have one group, around the number, as in 'loss: (\S+)'. It has {groups}")
    return value


class MetricRule(BaseModel):
    """Where one metric comes from, and which values of it are good enough."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    better: Better | None = None
    tolerance: Annotated[float, BeforeValidator(_share)] = 0.05
    min: Annotated[float, BeforeValidator(_number)] | None = None
    max: Annotated[float, BeforeValidator(_number)] | None = None
    pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    tests: forms.Texts = ()  # each of these must give it, and no other does

    @property
    def direction(self) -> Better | None:
        """A limit on one side tells it too."""
        if self.better or (self.min is None) == (self.max is None):
            return self.better
        return "higher" if self.max is None else "lower"

    @model_validator(mode="after")
    def _possible(self) -> "MetricRule":
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("'min' is above 'max', so no value can pass")
        if not self.direction and ("tolerance" in self.model_fields_set or self.min is None):
            raise ValueError("it needs 'better': lower or higher")
        if self.direction == "higher" and self.tolerance >= 1:
            raise ValueError("nothing can fall by more than this tolerance. Write less than 100%")
        return self


def _or_expression(schema: dict[str, Any]) -> dict[str, Any]:
    return forms.any_of(schema, forms.EXPRESSION)


_RULE = forms.record(
    [],
    better=_or_expression({"enum": ["lower", "higher"]}),
    tolerance=_or_expression({"type": "string", "pattern": f"^{_PERCENT}$"}),
    min=_or_expression({"type": "number"}),
    max=_or_expression({"type": "number"}),
    pattern={"type": "string"},
    tests=forms.any_of(forms.TEXT, forms.list_of(forms.TEXT)),
)
MetricRules = Annotated[dict[forms.Text, MetricRule], forms.written(forms.mapping_of(_RULE))]
