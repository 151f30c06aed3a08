"""The errors that a user can expect. Anything else that escapes is a bug."""

from accelci.causes import Cause, Why


class AccelciError(Exception):
    """Says what happened and what to try; the entry point prints it without a traceback."""

    exit_status = 3


class UsageError(AccelciError):
    """Bad usage, settings or input: nothing was started."""

    exit_status = 2


class MachineError(AccelciError):
    """The host, its tools or its engine failed. Never the fault of the code under test."""

    @property
    def cause(self) -> Cause:
        """It is raised with a `Cause`, or else with a sentence."""
        return self.args[0] if isinstance(self.args[0], Cause) else Why.MACHINE_ERROR(text=self)


class ToolMissing(MachineError):
    """A vendor's tool is not installed, as on any host without that vendor's cards."""


class Unplaceable(MachineError):
    """A cluster does not start a pod, and another like it would fare no better."""


class NotifyError(AccelciError):
    """A chat service did not take the message. Its words never hold the address."""

    exit_status = 1


class PublishError(AccelciError):
    """GitHub did not take the result."""

    exit_status = 1
