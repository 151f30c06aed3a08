import copy

import pytest

from support.github import LOST, Reply
from support.github.repository_settings import REPOSITORY_ID

PIN = "0" * 40
LABELS = ["Self-Hosted", "Linux", "npu"]
DENIED = Reply(403, {"message": "Resource not accessible by personal access token"})


def ruleset(name, context, enforcement="active", branch="~DEFAULT_BRANCH"):
    parameters = {"required_status_checks": [{"context": context}], "strict_required_status_checks_policy": True}
    rules = [{"type": "deletion"}, {"type": "required_status_checks", "parameters": parameters}]
    return {"name": name, "enforcement": enforcement, "conditions": {"ref_name": {"include": [branch]}}, "rules": rules}


@pytest.fixture
def settings(github):
    """Nothing is left to do."""
    github.settings.add_runner("npu-01", LABELS)
    github.settings.classic = ["accelci/ci"]
    github.settings.policies["/fork-pr-contributor-approval"] = {"approval_policy": "all_external_contributors"}
    return github.settings


@pytest.fixture
def set_up(project, github):
    project.write(
        ".github/workflows/accelci.yml",
        f"""
        jobs:
          plan: {{uses: "tools/accelci/.github/workflows/plan.yml@{PIN}"}}
          job: {{uses: "o/r/.github/workflows/accelci-job.yml@main"}}
          run: {{steps: [{{uses: "tools/accelci@v1"}}, {{uses: ./own}}, {{run: "true"}}]}}
        """,
    )

    def command(status, *options, **runner):
        runners = {"npu": runner, "cpu": {"labels": "ubuntu-latest"}}
        project.workflow({"unit": {"kind": "pytest"}}, runners=runners)
        return project.accelci("setup-repo", "--repo=o/r", *options, env=github.env).expect(status).output

    return command


@pytest.mark.parametrize(("minutes", "noted"), [(60, True), (360, False)])
def test_a_merge_queue_that_gives_up_before_a_run_does_is_noted(set_up, settings, minutes, noted):
    queue = {"type": "merge_queue", "parameters": {"check_response_timeout_minutes": minutes}}
    settings.rulesets.append(ruleset("queue", "lint") | {"rules": [queue]})
    assert (f"drops a pull request after {minutes} minutes" in set_up(0)) == noted


def test_it_shows_the_changes_makes_them_when_asked_and_then_has_none(set_up, github):
    settings = github.settings
    settings.branch = "release/1"
    settings.add_runner("npu-01", LABELS)
    settings.policies[""] = {"enabled": False, "sha_pinning_required": False}
    settings.rulesets += [ruleset("theirs", "lint"), ruleset("elsewhere", "accelci/ci", branch="refs/heads/old")]
    before = copy.deepcopy(settings)
    assert "Add --apply to make 3 changes." in set_up(3)
    assert (github.writes(), settings) == ([], before)

    github.faults_of["repos/create-repo-ruleset"].append(LOST)
    assert "All is set." in set_up(0, "--apply")
    assert settings.policies[""] == {"enabled": True, "sha_pinning_required": False}
    assert settings.policies["/fork-pr-contributor-approval"] == {"approval_policy": "all_external_contributors"}
    assert settings.rulesets[:-1] == before.rulesets
    assert "a ruleset requires accelci/ci on release/1" in set_up(0, "--apply")
    assert len(github.writes()) == 3


def test_a_branch_protection_keeps_its_statuses(set_up, settings):
    settings.classic = ["lint"]
    set_up(0, "--apply")
    assert (settings.classic, settings.rulesets) == (["lint", "accelci/ci"], [])


def test_a_ruleset_that_was_turned_off_stays_off(set_up, settings, github):
    settings.classic, settings.rulesets = None, [ruleset("accelci/ci", "accelci/ci", "disabled")]
    assert "exists, but does not require" in set_up(3, "--apply")
    assert github.writes() == []


@pytest.mark.parametrize(
    ("group", "said"),
    [
        ({}, None),
        ({"visibility": "selected", "repositories": [REPOSITORY_ID]}, None),
        ({"visibility": "selected", "repositories": [1]}, "'Cards' refuses this repository"),
        ({"allows_public_repositories": False}, "'Cards' refuses public repositories"),
        ({"visibility": "private"}, "'Cards' refuses public repositories"),
        ({"inherited": True, "inherited_allows_public_repositories": False}, "owner of the enterprise"),
        ({"restricted_to_workflows": True, "selected_workflows": ["o/r/.github/workflows/a.yml@main"]}, "is limited"),
        ({"restricted_to_workflows": True, "selected_workflows": ["o/r/.github/workflows/accelci-job.yml@x"]}, None),
        ({"name": "other"}, "npu-01 has its labels, but is not in the group 'cards'"),
    ],
)
def test_a_group_must_let_the_repository_in(set_up, settings, github, group, said):
    settings.add_runner("npu-02", LABELS, settings.add_group(**{"name": "Cards"} | group))
    assert (said or "is met by the Actions runner npu-02") in set_up(3 if said else 0, "--apply", group="cards")
    assert github.writes() == []


def test_one_online_runner_must_have_every_label(set_up, settings):
    settings.add_runner("npu-02", ["self-hosted", "910b"], status="offline")
    assert "no Actions runner has all of the labels" in set_up(3, labels=["self-hosted", "npu", "910b"])
    assert "npu-02 is offline" in set_up(3, labels=["self-hosted", "910b"])
    assert "only an organisation has runner groups" in set_up(3, group="cards")
    assert "add self-hosted to its `labels`" in set_up(0, labels=["npu"])


def test_a_missing_permission_or_plan_is_named_and_the_rest_is_done(set_up, settings, github):
    settings.add_group("Default")
    groups = github.faults_of["actions/list-self-hosted-runner-groups-for-org"]
    groups.append(DENIED)
    set_up(0)  # the repository's own runner is enough

    groups.append(DENIED)
    github.faults_of["actions/get-github-actions-permissions-repository"].append(DENIED)
    settings.private = settings.free_plan = True
    forks = dict.fromkeys(settings.policies["/fork-pr-workflows-private-repos"], True)
    settings.policies["/fork-pr-workflows-private-repos"] = forks
    said = set_up(3, "--apply", group="cards")
    for words in ("`Self-hosted runners: read`", "`Administration: read`", "Your GitHub plan lacks", "3 problems"):
        assert words in said
    assert "always read-only" not in said
    unsafe = {"send_write_tokens_to_workflows": False, "send_secrets_and_variables": False}
    assert settings.policies["/fork-pr-workflows-private-repos"] == forks | unsafe


def test_a_protection_that_is_hidden_or_cannot_be_changed_is_a_problem(set_up, settings, github):
    github.faults_of["repos/get-status-checks-protection"].append(Reply(404, {"message": "Not Found"}))
    assert "cannot read the branch protection" in set_up(3, "--apply")
    assert settings.rulesets == []
    settings.classic = []
    github.faults_of["repos/add-status-check-contexts"].append(DENIED)
    said = set_up(3, "--apply")
    assert "`Administration: write`" in said
    assert "  done " not in said


OURS = ["tools/accelci/.github/workflows/plan.yml@*", "tools/accelci@*"]
GITHUBS = ["actions/checkout@*", "actions/download-artifact@*", "actions/upload-artifact@*"]


@pytest.mark.parametrize(
    ("limit", "listed", "github_owned", "then"),
    [
        ("selected", ["a/b@v1"], True, ["a/b@v1", *OURS]),
        ("selected", ["Tools/*", "!other/*"], True, ["Tools/*", "!other/*"]),
        ("local_only", ["unused/*"], False, [*GITHUBS, *OURS]),
    ],
)
def test_only_what_the_workflows_call_is_added_to_the_allowed_actions(
    set_up, settings, github, limit, listed, github_owned, then
):
    settings.policies[""]["allowed_actions"] = limit
    settings.policies["/selected-actions"]["patterns_allowed"] = listed
    set_up(0, "--apply")
    wanted = {"github_owned_allowed": github_owned, "verified_allowed": github_owned, "patterns_allowed": then}
    assert settings.policies["/selected-actions"] == wanted
    assert "covers accelci's workflows" in set_up(0)


def test_what_the_owner_has_chosen_is_reported_and_stays(set_up, settings, github):
    settings.policies[""] |= {"allowed_actions": "selected", "sha_pinning_required": True}
    settings.policies["/selected-actions"]["patterns_allowed"] = ["*", "!tools/accelci@*"]
    settings.policies["/workflow"]["default_workflow_permissions"] = "write"
    said = set_up(3, "--apply")
    for words in ("tools/accelci@v1 is blocked", "tools/accelci@v1, which is not pinned", "can write by", "2 problems"):
        assert words in said
    assert github.writes() == []


def test_bad_input_is_named(set_up, project, github):
    github.faults.append(Reply(401, {"message": "Bad credentials"}))
    assert "cannot read o/r: GitHub answered 401 (Bad credentials). Check" in set_up(2)
    assert "--repo OWNER/NAME" in project.accelci("setup-repo", env=github.env).expect(2).output
    github.env["GITHUB_TOKEN"] = ""
    assert "GITHUB_TOKEN is not set" in set_up(2)
    project.write(".github/workflows/accelci.yml", "jobs: [")
    assert "cannot read .github/workflows/accelci.yml" in set_up(2)
