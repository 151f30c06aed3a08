"""The words of a run's messages by which `doctor` tells their causes apart."""

PASSED_OVER = " is passed over: "  # after a host that lacks what is required
SET_ASIDE = " is set aside: "  # after a card that failed the probe before any test
UNCHECKED = "cannot be checked here"  # of a requirement on a cluster
