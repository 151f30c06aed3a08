"""What a worker does with its lease: tests, or one of the steps around them."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from accelci.dispatch.worker import WorkerThread
from accelci.errors import MachineError
from accelci.model import Attempt
from accelci.results.folder import RunFolder, file_name
from accelci.suites.base import Test
from accelci.suites.site import Site, in_shell


def run_step(job: Callable[[Site], object], thread: WorkerThread, site: Site) -> None:
    """A step that leaves a test process ready may go on to run tests in it."""
    job(site)
    if not site.link.busy:
        return
    if (peers := thread.stand_by()) is None:
        thread.kind.stand_down(site)
    else:
        run_tests(peers, thread, site)


def run_tests(peers: Sequence[Test], thread: WorkerThread, site: Site) -> None:
    driver = thread.kind.driver(site, peers)
    while order := thread.next_order():
        if order.width is None:
            driver.run(order)
        else:
            thread.kind.driver(thread.narrowed(site, order.width), peers).run(order)
        if thread.recorder.held and thread.berth.cell.runner.probe and not thread.serving:
            driver.close()  # the probe needs the cards to itself
        if thread.recorder.held:
            thread.recorder.examine_held()
    driver.close()


def build(site: Site) -> bool:
    assert site.suite.build
    site.spawn(in_shell(site.suite.build), make_cwd=True)
    ending = site.wait(site.suite.setup_timeout)
    if ending.clean:
        site.record.keep_log("build", ending.exit.output)
    else:
        site.record.step_failed("build", ending.as_error("the build"), ending.exit.output)
    return ending.clean


def artifacts_of(folder: RunFolder, cell: str) -> Path:
    return folder.path / "artifacts" / file_name(cell)


def fetch_artifacts(site: Site, into: Path) -> list[str]:
    """Returns the globs that matched nothing."""
    unmatched = []
    for pattern in site.suite.artifacts:
        try:
            files = site.link.list_files(site.suite.root, [pattern])
            # The names come from where the code under test runs.
            for name in (name for name in files if (into / name).resolve().is_relative_to(into.resolve())):
                site.link.get(site.suite.root / name, into / name)
                (into / name).chmod(files[name][0] & 0o755 | 0o600)
        except OSError as error:
            if error.errno is None:  # the agent could not read it
                site.record.step_failed("artifacts", Attempt(outcome="error", message=f"cannot read {error}"))
                continue
            shutil.rmtree(into, ignore_errors=True)
            raise MachineError(f"cannot keep the artifacts in {into}: {error.strerror}") from None
        unmatched += [] if files else [pattern]
    return unmatched


def deliver_artifacts(site: Site, parcels: Sequence[tuple[Path, Path]]) -> bool:
    """Each parcel is a folder of artifacts and the `root` that they were taken from. They land where they were made."""
    for folder, root in parcels:
        target = root if root.is_relative_to(site.suite.source) else site.suite.root
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            try:
                site.link.put(file, target / file.relative_to(folder))
            except OSError as error:
                raise MachineError(f"the artifact {file.name} could not be delivered: {error}") from None
    return True
