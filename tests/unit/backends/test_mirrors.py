import pytest

from accelci.backends.environments.mirrors import unfetched_addresses

AT = "http://mirror.invalid/os/index"
UPDATE = f"W: Failed to fetch {AT}  503  Service Unavailable [IP: 127.0.0.1 80]\n"
DNF = "\nError: Failed to download metadata for repo 'os': Cannot download repomd.xml"


@pytest.mark.parametrize(
    "output",
    [
        f"{UPDATE}Reading package lists...\nE: Unable to locate package libaio-dev",
        f"E: 无法下载 {AT.replace('//', '//me:password@')}  连接失败\nmake: *** [deps] Error 100",
        f"  - Status code: 503 for {AT} (IP: 127.0.0.1){DNF}",
        f"  - Curl error (7): Couldn't connect to server for {AT} [Failed to connect]{DNF}",
        f'{AT}: [Errno 14] curl#7 - "Failed connect"\nfailure: index from os: [Errno 256] No more mirrors to try.',
        f"Could not retrieve mirrorlist {AT} error was\n14: curl#6\nCannot find a valid baseurl for repo: base/7",
        f"CondaHTTPError: HTTP 000 CONNECTION FAILED for url <{AT}>\nElapsed: -\n\nAn HTTP error occurred",
        f"\x1b[31mcritical libmamba\x1b[m Multiple errors occurred:\n    Transfer finalized, status: 503 [{AT}]",
        f"critical libmamba Download error (7) Could not connect to server [{AT}]\n    report it: https://x.invalid/",
    ],
)
def test_the_address_that_a_package_manager_gave_up_on_is_found(output):
    assert unfetched_addresses(output.encode()) == [AT]


@pytest.mark.parametrize(
    "output",
    [
        f"{UPDATE}Setting up libaio-dev\nops.cc:1: error: expected ';'",
        f"{UPDATE}Setting up libaio-dev\nError: the kernel does not compile",
        f"  - Curl error (7): Couldn't connect to server for {AT}\nComplete!\nError: unknown mnemonic",
        f"Get:1 {AT} stable InRelease\nE: Unable to locate package libtypo",
        f"E: Failed to fetch {AT}\n" + "compiling\n" * 30,
    ],
)
def test_a_script_that_fails_for_another_reason_names_none(output):
    assert unfetched_addresses(output.encode()) == []
