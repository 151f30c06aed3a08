from accelci.backends.environments.scripts import deciding, inherited_by_set_up, words_of
from accelci.config.host import HostSettings


def test_a_setup_inherits_what_tools_need_and_what_it_names():
    environ = dict.fromkeys(["PATH", "PIP_INDEX_URL", "TORCH", "HF_TOKEN", "GITHUB_RUN_ID", "PWD", "TERM"], "x")
    inherited = inherited_by_set_up(environ, ["cd $PWD; pip install torch==${TORCH:-2}"], ["HF_TOKEN"])
    assert set(inherited) == {"PATH", "PIP_INDEX_URL", "TORCH", "HF_TOKEN"}


def test_another_index_renews_an_environment_but_another_login_does_not():
    def key(index, **variables):
        return deciding(variables, HostSettings(index=index))

    assert key("https://a:1@x", SSH_AUTH_SOCK="/1") == key("https://a:2@x", SSH_AUTH_SOCK="/2") != key("https://y")
    assert key(None, PIP_INDEX_URL="https://x") != key(None, PIP_INDEX_URL="https://y")


def test_the_paths_that_a_script_names():
    words = set(words_of('[ -f "my file" ]&&pip install --find-links=/opt/w x@file:///opt/x >>/log 2> "/a b"'))
    assert {"my file", "/opt/w", "/opt/x"} <= words
    assert words.isdisjoint({"/log", "/a b"})
