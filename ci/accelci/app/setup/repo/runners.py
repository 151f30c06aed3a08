"""Whether an Actions runner would take the jobs of each self-hosted runner. It changes nothing."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from accelci.app.doctor import Finding
from accelci.app.setup import Check, Stopped
from accelci.app.setup.repo.api import Repository, SettingsApi
from accelci.config.settings import Runner
from accelci.github.client import Client
from accelci.plan.cells import Plan

_CHECK = "runners"


@dataclass(frozen=True)
class _Registered:
    """An Actions runner, and the runner group that it is in. One of the repository itself is in none."""

    name: str
    labels: frozenset[str]  # in lower case
    online: bool
    group: Any


def check_runners(client: Client, repository: Repository, plan: Plan, used: Collection[str]) -> Check:
    wanted = {(cell.info.runner, cell.runner.labels, cell.runner.group): cell.runner for cell in plan.cells}
    registry = _Registry(SettingsApi(client, _CHECK), repository, used)
    if any(runner.self_hosted for runner in wanted.values()):
        registry.load()
    for (name, labels, _), runner in wanted.items():
        if runner.self_hosted:
            yield from registry.check(name, runner)
        elif not re.match(r"(?i)(ubuntu|macos|windows)-", labels[0]):
            text = f"'{name}' counts as one of GitHub's machines, so it is not checked"
            yield Finding("note", _CHECK, text, "If it is yours, add self-hosted to its `labels`.")
        else:
            yield Finding("ok", _CHECK, f"'{name}' uses GitHub's machines")


class _Registry:
    """Owns the Actions runners that the token can list, and the refusals that hide the others."""

    def __init__(self, api: SettingsApi, repository: Repository, used: Collection[str]) -> None:
        self._api, self._repository = api, repository
        self._called = {each.partition("@")[0].lower() for each in used}
        self._groups = f"/orgs/{repository.owner}/actions/runner-groups"
        self._runners: list[_Registered] = []
        self._hidden: list[Finding] = []

    def load(self) -> None:
        try:
            self._add(self._repository.path + "/actions", None, "the repository's runners")
        except Stopped as stop:
            self._hidden.append(stop.finding)
        if not self._repository.of_organisation:
            return
        try:
            for group in self._api.pages(self._groups, "runner_groups", "the organisation's runner groups"):
                self._add(f"{self._groups}/{int(group['id'])}", group, f"the runners of the group '{group['name']}'")
        except Stopped as stop:
            self._hidden.append(stop.finding)

    def _add(self, owner: str, group: Any, what: str) -> None:
        for each in self._api.pages(f"{owner}/runners", "runners", what):
            labels = frozenset(label["name"].lower() for label in each["labels"])
            self._runners.append(_Registered(each["name"], labels, each["status"] == "online", group))

    def check(self, name: str, runner: Runner) -> Iterator[Finding]:
        labelled = [each for each in self._runners if each.labels.issuperset(map(str.lower, runner.labels))]
        matching = [
            each
            for each in labelled
            if not runner.group or (each.group and each.group["name"].lower() == runner.group.lower())
        ]
        obstacles: dict[tuple[str, str], None] = {}
        for each in sorted(matching, key=lambda each: not each.online):
            if not (found := list(self._obstacles(each))):
                yield Finding("ok", _CHECK, f"'{name}' is met by the Actions runner {each.name}")
                return
            obstacles |= dict.fromkeys(found)
        for text, remedy in obstacles:
            yield Finding("problem", _CHECK, f"'{name}': {text}", remedy)
        for hidden in self._hidden:
            yield Finding("problem", _CHECK, f"'{name}' is not confirmed: {hidden.text}", hidden.remedy)
        if not (matching or self._hidden):
            yield self._unmet(name, runner, labelled)

    def _unmet(self, name: str, runner: Runner, labelled: list[_Registered]) -> Finding:
        labels = ", ".join(runner.labels)
        if runner.group and not self._repository.of_organisation:
            text, remedy = "only an organisation has runner groups", "Remove its `group`."
        elif labelled:
            text = f"{labelled[0].name} has its labels, but is not in the group '{runner.group}'"
            remedy = "Move it there in the organisation's Settings > Actions > Runner groups, or change `group`."
        else:
            text = f"no Actions runner has all of the labels {labels}"
            remedy = "Register one in Settings > Actions > Runners, or change `labels`."
        return Finding("problem", _CHECK, f"'{name}': {text}", remedy)

    def _obstacles(self, runner: _Registered) -> Iterator[tuple[str, str]]:
        """Each with its remedy. Who may use a group is the organisation's decision."""
        if not runner.online:
            yield f"{runner.name} is offline", "Start it: `sudo ./svc.sh start` in its folder."
        if not (group := runner.group):
            return
        named, there = f"the group '{group['name']}'", "in the organisation's Settings > Actions > Runner groups"
        allows_public = group["allows_public_repositories"] and group["visibility"] != "private"
        if (
            self._repository.public
            and group["inherited"]
            and group.get("inherited_allows_public_repositories") is False
        ):
            yield f"{named} refuses public repositories", "An owner of the enterprise can allow them."
        elif self._repository.public and not allows_public:
            yield f"{named} refuses public repositories", f"Run `accelci setup-host` first, and allow them {there}."
        if group["visibility"] == "selected":
            path = f"{self._groups}/{int(group['id'])}/repositories"
            listed = self._api.pages(path, "repositories", f"the repositories of {named}")
            if all(each["id"] != self._repository.id for each in listed):
                yield f"{named} refuses this repository", f"Add {self._repository.name} to it {there}."
        # A limit names a branch, which a pull request's own workflow never has. Only a called one can meet it.
        allowed = {each.partition("@")[0].lower() for each in group.get("selected_workflows", ())}
        if group.get("restricted_to_workflows") and allowed.isdisjoint(self._called):
            yield f"{named} is limited to workflows that pull requests do not run", f"Lift that limit {there}."
