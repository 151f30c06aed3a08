"""`accelci notify` against a local server that refuses as each service does."""

import socket

import pytest

from accelci import events
from accelci.notify.addresses import service_at
from support.chat import PATHS, SECRET, TOKEN
from support.runs import RunBuilder, attempt

LINK = "https://ci.example.invalid/jobs/7"
WRONG = "0b5e8d1f4c7a4e92b6d3f0a1c8e57d94"
PINGS = '<at user_id="all">x</at> <@U1> <!channel> !here> !here&gt; @all [a](https://b.invalid)'


@pytest.fixture
def notify(project):
    RunBuilder().tests({"t.py::test_a": attempt("failed", "assert 1 == 2")}).end().save(project.root / "run")

    def send(*addresses, run="run"):
        done = project.accelci("notify", run, "--report-url", LINK, env={"ACCELCI_NOTIFY": "\r\n".join(addresses)})
        assert not [secret for secret in (TOKEN, WRONG, SECRET) if secret[:12] in done.output]
        return done

    return send


@pytest.fixture
def apprise_forms(chat, monkeypatch):
    """Apprise's own hosts are replaced by the local server."""
    for name, path in {
        "feishu.NotifyFeishu.notify_url": PATHS["feishu"].format("{token}/"),
        "lark.NotifyLark.notify_url": PATHS["feishu"].format(""),
        "dingtalk.NotifyDingTalk.notify_url": PATHS["dingtalk"].format("{token}"),
        "wecombot.NotifyWeComBot.notify_url": PATHS["wecom"].format("{key}"),
        "slack.NotifySlack.webhook_url": "/services",
    }.items():
        monkeypatch.setattr(f"apprise.plugins.{name}", f"http://{chat.host}{path}")
    forms = [f"{scheme}://{SECRET}@{{}}" for scheme in ("feishu", "lark", "dingtalk")]
    return [*forms, "wecombot://{}", "slack://T0001/B0001/{}", f"json://{chat.host}/hook/{{}}"]


def test_each_service_gets_the_message_once_and_the_folder_stays(project, chat, notify):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in project.root.parent.rglob("*")}

    before = files()
    assert "Sent to address 3 (WeCom)." in notify(*map(chat.address, PATHS), chat.address("slack")).expect(0).output
    assert files() == before
    for service in PATHS:
        [text] = chat.texts[service]
        assert text.startswith("❌ accelci ci: failed\n")
        assert f"\n{LINK}\n" in text
        assert "t.py::test_a: assert 1 == 2" in text
    assert {"text": text, "verdict": "failed", "partial": False, "link": LINK} in chat.bodies


@pytest.mark.parametrize(
    ("name", "url", "scheme"),
    [
        ("Feishu", "https://open.feishu.cn/open-apis/bot/v2/hook/", "feishu://"),
        ("Lark", "https://open.larksuite.com/open-apis/bot/v2/hook/", "lark://"),
        ("DingTalk", "https://oapi.dingtalk.com/robot/send?access_token=", "dingtalk://"),
        ("WeCom", "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=", "wecombot://"),
        ("Slack", "https://hooks.slack.com/triggers/T1/2/", None),
    ],
)
def test_an_address_is_known_as_shown_and_as_apprise_writes_it(name, url, scheme):
    for start in filter(None, [url, scheme]):
        service = service_at(start + TOKEN)  # nothing is sent
        assert (service.name, service.url) == (name, url + TOKEN)


@pytest.mark.parametrize(("service", "refusal"), [("feishu", "sign match fail"), ("dingtalk", "签名不匹配")])
def test_a_signature_is_made_and_its_secret_is_not_sent(chat, notify, service, refusal):
    chat.secret, plain = SECRET, chat.address(service)
    notify(chat.address(service, secret=SECRET), f"{plain}{'&' if '?' in plain else '?'}secret={SECRET}").expect(0)
    assert len(chat.texts[service]) == 2
    assert SECRET not in f"{chat.paths}{chat.bodies}"
    for address in (plain, chat.address(service, secret=WRONG)):
        assert refusal in notify(address).expect(1).output


@pytest.mark.parametrize(
    ("service", "reason"),
    list(zip(PATHS, ["19001", "token is not exist", "93000", "HTTP 403: invalid_token", "Cannot POST"], strict=True)),
)
def test_a_refusal_is_reported_and_the_others_get_theirs(chat, notify, service, reason):
    output = notify(chat.address(service, WRONG), chat.address(service)).expect(1).output
    assert "(1 of 2 failed):\n  address 1 (" in output
    assert reason in output
    assert len(chat.texts[service]) == 1


def test_apprises_forms_are_signed_and_their_refusals_are_seen(chat, notify, apprise_forms):
    chat.secret = SECRET
    notify(*(form.format(TOKEN) for form in apprise_forms)).expect(0)
    assert [len(chat.texts[service]) for service in PATHS] == [2, 1, 1, 1, 1]
    output = notify(*(form.format(WRONG) for form in apprise_forms)).expect(1).output
    assert "6 of 6 failed" in output
    assert "invalid_token" in output


def test_no_text_pings_or_outgrows_a_service(project, chat, notify, apprise_forms):
    tests = {f"{PINGS}{'算子😀' * 99}{number}": attempt("failed", f"{PINGS}\n{'错' * 999}") for number in range(40)}
    sick = events.CardQuarantined(host=PINGS, vendor="ascend", device=3, reason=PINGS)
    cell = f"{PINGS}/box"
    RunBuilder(cell, workflow=PINGS, branch=PINGS).tests(tests, cell).add(sick).end().save(project.root / "big")
    notify(*map(chat.address, PATHS), *(form.format(TOKEN) for form in apprise_forms), run="big").expect(0)
    texts = [text for each in chat.texts.values() for text in each]
    assert len(texts) == 11
    for text in texts:
        assert not [sign for sign in ("<", ">", "@", "](") if sign in text]
        assert all(part in text for part in (LINK, "Quarantined cards (1)", "[3] ascend", "failures (40)"))


@pytest.mark.parametrize("service", ["feishu", "dingtalk", "wecom", "slack"])
def test_a_proxys_page_is_no_success(chat, notify, service):
    chat.replies = [(200, "<html>Please log in</html>")]
    assert "Please log in" in notify(chat.address(service)).expect(1).output


def test_a_redirect_is_no_success(chat, notify):
    chat.replies = [(302, "")] * 2
    assert "2 of 2 failed" in notify(chat.address("slack"), f"json://{chat.host}/hook/{TOKEN}").expect(1).output


def test_a_busy_service_is_tried_three_times(chat, notify):
    chat.replies = [(429, "rate_limited")] * 5
    assert "HTTP 429: rate_limited" in notify(chat.address("slack")).expect(1).output
    notify(chat.address("slack")).expect(0)
    assert (len(chat.paths), len(chat.texts["slack"])) == (6, 1)


def test_the_wait_for_a_silent_service_ends(chat, notify, monkeypatch):
    monkeypatch.setattr("accelci.app.notify._PATIENCE_SECONDS", 0)
    assert "address 1 (webhook): it gave no answer in time" in notify(f"http://{chat.host}/silent").expect(1).output


def test_bad_addresses_are_told_by_their_numbers(chat, notify):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/hook/{TOKEN}"
        bad = [TOKEN, f"nothing://{TOKEN}", f"http://[{TOKEN}", f"http://127.0.0.1:{TOKEN}/", down, "wecombot://"]
        bad.append("json://127.0.0.1/\udcff")
        output = notify(*bad, f'"{chat.address("wecom")}",').expect(1).output
    assert "address 1: it is not an address" in output
    assert "address 2: Apprise cannot read it" in output
    assert "address 5 (webhook): the connection to it failed" in output
    assert "7 of 8 failed" in output
    assert chat.texts["wecom"]


def test_the_option_adds_addresses_and_a_dry_run_sends_nothing(project, chat, notify):
    assert "Set ACCELCI_NOTIFY" in notify().expect(2).output
    args = ["notify", "run", "--to", chat.address("wecom"), f"--to={chat.address('webhook', WRONG)}"]
    env = {"ACCELCI_NOTIFY": chat.address("slack")}
    output = project.accelci(*args, "--dry-run", env=env).expect(0).output
    assert "accelci ci: failed" in output
    assert "Would send to address 2 (WeCom)." in output
    assert not chat.paths
    assert WRONG not in project.accelci(*args, env=env).expect(1).output
    assert {*chat.texts} == {"slack", "wecom"}
    assert "not an address" in notify(chat.address("slack"), run=chat.address("wecom")).expect(2).output
