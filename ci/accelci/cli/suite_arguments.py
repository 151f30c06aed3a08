"""What `run` hands on to the suite: the words after `--`, and those of pytest's options that it takes itself."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand

from accelci.cli.project import YAML, Project
from accelci.errors import UsageError
from accelci.plan.arguments import COLLECT_ONLY, names_among, with_paths_moved

if TYPE_CHECKING:
    from accelci.app.workspace import Workspace
    from accelci.model import Selection


class WithSuiteArguments(TyperCommand):
    """Keeps what follows `--` for the suite. Some of pytest's options are accelci's to honour, wherever they stand."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ours = [word for word in args[end + 1 :] if word in ("-s", "--pdb", "--lf", "--last-failed")]
        theirs = ctx.meta["suite_args"] = [word for word in args[end + 1 :] if word not in ours]
        ours += ["-s" for word in theirs if re.fullmatch(r"-[qvx]*s[qvx]*", word)]
        # `run -- ci.yaml` is how a script keeps a file's name from being read as an option.
        is_file = theirs and theirs[0].endswith(YAML) and not theirs[0].startswith("--")
        try:
            if is_file and not self._names_any(ctx, args[:end]):
                ours += ["--", theirs.pop(0)]
            return super().parse_args(ctx, [*args[:end], *ours])
        except Exception as error:
            # The class of this error is another in each release of typer.
            if hasattr(error, "possibilities") and (option := vars(error)["option_name"]):
                hint = f"The suite's own options go after --, as in `accelci run -- {option}`."
                hint = "`accelci plan --tests` lists the tests." if option in COLLECT_ONLY else hint
                vars(error)["message"] = f"No such option: {option}. {hint}"
            raise

    def _names_any(self, ctx: Any, args: list[str]) -> bool:
        """Whether they hold a workflow or a test."""
        return isinstance(self.make_parser(ctx).parse_args(args)[0].get("workflow"), str)


def with_suite_arguments(
    project: Project, workspace: "Workspace", selection: "Selection", args: list[str], verbosity: int
) -> "Selection":
    """For pytest, those that name tests are names."""
    if not args and not verbosity:
        return selection
    names: list[str] = []
    if workspace.lacks_workflow or any(cell.suite.kind == "pytest" for cell in workspace.plan(selection).final):
        names, args = names_among(args, project.typed_in)
    elif verbosity:
        raise UsageError("-v is for pytest, and no pytest suite is chosen. accelci's own log is --verbose.")
    more = (*["-v"] * verbosity, *with_paths_moved(args, project.typed_in, project.folder))
    return replace(selection, tests=(*selection.tests, *map(project.name, names)), args=(*selection.args, *more))


def workspace_for(
    project: Project, workspace: "Workspace", selection: "Selection", *, needs_no_path: bool
) -> tuple["Workspace", "Selection"]:
    """With no workflow, the named paths are the suite. With an option such as -k, pytest needs none."""
    from accelci.app.workspace import PYTESTS_CHOICE

    if not workspace.lacks_workflow or workspace.trusted_ref is not None:
        return workspace, selection
    if needs_no_path and not selection.tests:
        if project.typed_in == Path.cwd():
            return replace(workspace, paths=(PYTESTS_CHOICE,)), selection
        selection = replace(selection, tests=(project.name("."),))
    return workspace.for_tests(workspace.workflow, selection.tests, None, workspace.out), selection
