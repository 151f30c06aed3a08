"""A user's project whose commands are called in the test's own process."""

import contextlib
import gc
import io
import os
import sys
from unittest import mock

import pytest

from accelci.cli import main
from support.project import Project


class InProcessProject(Project):
    """For the commands that start no process, such as `plan` and `merge`. A crash is raised in the test."""

    def accelci(self, *args, env=None):
        args, printed, thresholds = ["accelci", *map(str, args)], io.StringIO(), gc.get_threshold()
        with (
            pytest.MonkeyPatch.context() as patch,
            mock.patch.dict(os.environ, self.env | (env or {}), clear=True),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
        ):
            patch.chdir(self.root)
            patch.setattr(sys, "argv", args)
            with pytest.raises(SystemExit) as ended:
                main()
        gc.set_threshold(*thresholds)
        return self.finished(args, ended.value.code or 0, printed.getvalue())
