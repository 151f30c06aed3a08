"""Images as people have them. Set-up, build and tests get the same surroundings there."""

import subprocess
import sys

import pytest

from support.packages import BACKEND, wheel

pytestmark = [pytest.mark.engine, pytest.mark.slow]

WHO = "python3 -c 'import sys; print(sys.prefix)'"
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
CONDA = """
    python3 -m venv --without-pip --system-site-packages /opt/conda/envs/ml; cd /opt/conda/envs/ml
    mkdir -p conda-meta etc/conda/activate.d; echo 'export CC=$CONDA_PREFIX/bin/cc' > etc/conda/activate.d/cc.sh
"""


def command(line, **keys):
    return {"kind": "command", "command": line, **keys}


@pytest.mark.extended
def test_the_runners_python_comes_first_everywhere_with_its_conda_environment_active(project, derive):
    derive(CONDA, 'ENTRYPOINT ["/bin/false"]')
    say = f"{WHO}; echo $CC"
    project.write("requirements.txt", "tiny==1\n")
    installs = f"({say}) > /seen; pip install torch==2; test -e /opt/conda/envs/ml/lib/*/site-packages/torch.py"
    suites = {
        "plain": command(say),
        "own_path": command(say, env={"PATH": "/usr/bin:/bin"}),
        "set_up": command("cat /seen; python -c 'import tiny, torch'", setup=installs, requirements="requirements.txt"),
    }
    project.workflow(suites, {"python": "/opt/conda/envs/ml/bin/python"})
    run = project.accelci("run").expect(0)
    assert {run.log(name) for name in suites} == {"/opt/conda/envs/ml\n/opt/conda/envs/ml/bin/cc\n"}


@pytest.mark.extended
def test_an_interpreter_behind_another_is_python3_and_the_path_keeps_its_order(project, derive):
    derive("cd /usr/local/bin; printf '#!/bin/sh\\necho other' | tee python3 pip make; chmod +x *")
    line = "python3 -c 'import tiny, torch'; make"
    suite = command(line, setup="pip install tiny", build="pip install torch")
    project.workflow({"one": suite, "plain": command(f"{WHO}; make")}, {"python": "/usr/bin/python3"})
    run = project.accelci("run").expect(0)
    assert (run.log("one"), run.log("plain")) == ("other\n", "/usr\nother\n")


def test_a_local_command_gets_the_runners_python_too(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    project.workflow({"one": command(WHO)}, {"python": f"{tmp_path}/env/bin/python"})
    assert project.accelci("run").expect(0).log("one") == f"{tmp_path}/env\n"


@pytest.mark.parametrize("name", ["python3", "with-settings"])
def test_a_runners_python_may_be_a_script_that_runs_python3(project, tmp_path, name):
    (script := tmp_path / name).write_text('#!/bin/sh\nexport SET=yes\nexec python3 "$@"\n')
    script.chmod(0o755)
    project.workflow({"one": command("python -c 'import os; print(os.environ[\"SET\"])'")}, {"python": str(script)})
    assert project.accelci("run").expect(0).log("one") == "yes\n"


@pytest.mark.parametrize("user", ["tester", pytest.param("4321", marks=pytest.mark.extended)])
def test_a_user_who_is_not_root_has_all_that_root_installed_under_a_strict_umask(project, derive, user):
    strict = "printf '#!/bin/sh\\numask 027; exec /usr/bin/python3 \"$@\"' > /opt/strict; chmod +x /opt/strict"
    derive(strict, f"USER {user}")
    setup = """
        id -u > /opt/who; pip install tiny; pip install --user torch
        mkdir -p ~/.cache/model ~/.local/bin ~/.ssh; echo weights > ~/.cache/model/w; touch ~/.ssh/key
        printf '#!/bin/sh\\necho tool' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool
        ln -s /bin/sh ~/sh; ln -s ~/sh ~/shell; printf "#!$HOME/shell\\necho moved" > ~/script; chmod +x ~/script
    """
    line = """
        python3 -c 'import tiny, torch'; umask; cat /opt/who ~/.cache/model/w; tool; ~/script
        touch ~/.cache/model/lock ~/.local/lib/new; test ! -e ~/.ssh
    """
    project.workflow({"one": command(line, setup=setup)}, {"python": "/opt/strict"})
    assert project.accelci("run").expect(0).log("one").split() == ["0022", "0", "weights", "tool", "moved"]


@pytest.mark.extended
def test_what_a_set_up_does_in_a_volume_of_the_image_is_kept(project, engine, derive):
    derive("mkdir /data; touch /data/old /data/stays", "VOLUME /usr/local", "VOLUME /data", "USER tester")
    setup = "pip install tiny; rm /data/old; touch /data/new; chown tester /data/new"
    line = "python3 -c 'import tiny'; ls /data; cat /data/new; echo used > /data/new"
    project.workflow({"one": command(line, setup=setup, build="python3 -c 'import tiny'")})
    for _ in range(2):
        assert project.accelci("run").expect(0).log("one").split() == ["new", "stays"]
    assert engine.containers() == engine.volumes() == []


def test_every_container_without_a_card_has_the_driver_and_the_toolkit_but_no_image_keeps_the_driver(
    project, engine, derive
):
    cann = "/usr/local/Ascend/ascend-toolkit"
    derive(f"mkdir -p {cann}; echo 'export ASCEND_HOME_PATH={cann}/latest' > {cann}/set_env.sh")
    version = "/usr/local/Ascend/driver/version.info"
    say = f"""
        cat {version}; echo $ASCEND_HOME_PATH /dev/davinci*
        for folder in ${{LD_LIBRARY_PATH//:/ }}; do find $folder -name libascend_hal.so -printf '%f\\n'; done
    """
    suite = command(f"cat /set-up built; {say}", setup=f"({say}) > /set-up", build=f"({say}) > built", devices=0)
    project.workflow({"one": suite}, {"vendor": "ascend", "devices": [0]})
    said = project.accelci("run").expect(0).log("one").split()
    assert said == ["Version=25.2.0", f"{cann}/latest", "/dev/davinci*", "libascend_hal.so"] * 3
    [image] = engine.client.images.list("accelci-environment")
    find = "find /usr/local/Ascend/driver /usr/local/bin /etc/ascend_install.info -type f -size +0"
    assert engine.client.containers.run(image, find, network_mode="none", remove=True) == b""


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["local", "docker"])
def test_requirements_of_every_form_are_there_for_the_tests(project, request, backend):
    if backend == "docker":
        request.getfixturevalue("engine")
    for folder, name in [("cloned", "cloned"), ("../beside", "beside"), ("sub dir", "spaced")]:
        project.write(f"{folder}/pyproject.toml", PYPROJECT)
        project.write(f"{folder}/backend.py", BACKEND.replace("mine", name))
        project.write(f"{folder}/src/{name}.py", "")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        project.git("-C", "cloned", *arguments)
    project.write("../wheels/near-1-py3-none-any.whl", wheel("near", 1))
    project.write("ignored/found-1-py3-none-any.whl", wheel("found", 1))
    lines = [
        "-e git+file://${ACCELCI_SOURCE}/cloned#egg=cloned",
        "-e ../beside",
        "spaced @ file://${ACCELCI_SOURCE}/sub%20dir",
        "../wheels/near-1-py3-none-any.whl",
        "--find-links ignored\nfound ; python_version > '3'",
        "-c pins.txt\ntiny",
    ]
    project.write("requirements.txt", "\n".join(lines))
    project.write("pins.txt", "tiny==1")
    line = "python3 -c 'import cloned, beside, spaced, near, found, tiny; print(tiny.VERSION, near.VERSION)'"
    project.workflow({"one": command(line, requirements="requirements.txt")})
    project.git("init", "-q")
    project.write(".gitignore", "ignored\nreports\n")
    run = project.accelci("run").expect(0)
    assert (run.log("one"), "lacks" in run.output) == ("1 1\n", False)


@pytest.mark.extended
def test_an_old_style_editable_install_keeps_its_program(project, engine):
    setup = "from setuptools import setup; setup(name='old', py_modules=['old'], entry_points=%r)"
    project.write("setup.py", setup % {"console_scripts": ["old=old:main"]})
    project.write("old.py", "def main(): print('ran')")
    project.write("requirements.txt", "-e .")
    project.workflow({"one": command("old", requirements="requirements.txt")})
    assert project.accelci("run").expect(0).log("one") == "ran\n"


@pytest.mark.extended
def test_the_run_says_why_a_package_is_not_there(package):
    made = "mkdir clone; cp -r pyproject.toml backend.py src clone; pip install -e clone"
    suites = {
        "cloned": command("python3 -c 'import mine'", setup=made),
        "rebuilt": command("python3 -c 'import mine'", setup=made, build=made),
        "vendored": command("PYTHONPATH=vendor python3 -c 'import tiny'", setup="pip install --target vendor tiny==1"),
    }
    package.workflow(suites)
    said = " ".join(package.accelci("run").expect(1).output.split())
    assert "cloned lacks clone/backend.py, since what a set-up writes into the source" in said
    assert "rebuilt lacks" not in said
    assert "vendored lacks vendor/tiny-1.dist-info, since" in said
