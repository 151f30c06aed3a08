"""How much a foreign file may hold, how much of it is kept, and how a reader refuses one."""

FILE_BYTES = 2 << 30
TEXT_CHARACTERS = 256 << 20  # one text, tag or comment
DEPTH = 200
UNNAMED_TESTS = 1_000_000  # that a log counts without naming them

NAME_BYTES = 8 << 10
MESSAGE_BYTES = 1 << 10
TEXT_BYTES = 64 << 10
# A file's output may not fill the memory: past these totals, failures keep less of it and other tests none.
FAILURES_OUTPUT = 64 << 20
SHORT_TEXT_BYTES = 1 << 10
OTHERS_OUTPUT = 8 << 20


class Refused(Exception):
    """Says why a file cannot be read; the caller adds its name."""


class Unrelated(Refused):
    """The file is in none of the formats."""
