import pytest

from accelci.config.ctest import read_ctest_options


def read(args, preset={}):  # noqa: B006
    return read_ctest_options(args.split(), preset)


def test_ctest_sees_only_what_selects_and_in_the_form_that_every_version_reads():
    options = read("-j -R -V --build-config=Release -Q --timeout=1.5 -U on -L a=b --max-width 9 -- -N --x")
    assert options.listing == ["-R", "-V", "--build-config", "Release", "-U", "on", "-L", "a=b"]
    assert (options.timeout, options.jobs, [*options.passthrough]) == (1.5, 0, ["-N", "--x"])
    assert [*options.needless] == ["CTest's -Q", "CTest's --max-width"]


@pytest.mark.parametrize("args", ["-j3", "-j 3", "--parallel 3", "--parallel=3"])
def test_jobs(args):
    assert read(args).jobs == 3


def test_args_win_over_the_preset():
    preset = {"execution.timeout": 5, "execution.repeat": {"mode": "until-pass", "count": 2}, "execution.jobs": ""}
    preset |= {"execution.stopOnFailure": True, "execution.enableFailover": False, "output.outputJUnitFile": "a.xml"}
    options = read("--repeat-until-fail 4", preset | {"execution.interactiveDebugging": False})
    assert (options.timeout, options.repeat, options.stop_on_failure) == (5, ("until-fail", 4), True)
    assert (options.interactive, options.unwritten) == (False, ["the test preset's output.outputJUnitFile"])


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("--rerun-failed", "--rerun-failed cannot be used here. It selects"),
        ("--output-junit=a.xml", "--output-junit cannot be used here. Use junit.xml"),
        ("--show-only=json-v1", "--show-only cannot"),
        ("-T memcheck", "-T cannot .* kind `command`"),
        ("--build-target all", "--build-target cannot"),
        ("--stop-time 7:00", "--stop-time cannot"),
        ("--timeuot 5", "'--timeuot' is no option .* Did you mean '--timeout'"),
        ("-R a b", "'b' is no option"),
        ("-R", "-R needs a value"),
        ("--stop-on-failure=no", "takes no value"),
        ("--timeout 5m", "--timeout takes a number of seconds, not '5m'"),
        ("--repeat 3", "--repeat takes until-fail:N"),
        ("--repeat until-fail:0", "--repeat takes"),
        ("-j $(nproc)", "-j takes a number"),
    ],
)
def test_refused_by_name(args, said):
    with pytest.raises(ValueError, match=said):
        read(args)


@pytest.mark.parametrize(
    "path", ["execution.showOnly", "execution.enableFailover", "overwriteConfigurationFile", "execution.newField"]
)
def test_a_presets_field_is_refused_by_name(path):
    with pytest.raises(ValueError, match=f"the test preset's {path} "):
        read("", {path: "set"})
