"""How much a foreign file may hold, and how much of it is kept."""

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
