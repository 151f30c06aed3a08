"""The pipelines of a shell script, and a form of the script in which a failure before a `|` counts.

`set -o pipefail` would not do. It fails `yes | ...` and `... | head`, it changes the vendors' scripts that a script
sources, and not every `sh` has it.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from accelci.config.shell import Token, tokens

# Each command of a pipeline leaves a file as it ends. A failure counts unless the command's reader has ended before it.
# The functions hand on `$?`, and all is on one line, so that the script keeps its line numbers.
_FUNCTIONS = (
    'accelci_pipe() { set -- $?; accelci_notes=$(command -p mktemp -d "${ACCELCI_AGENT:-/tmp}/pipe.XXXXXX");'
    " return $1; }; "
    'accelci_stage() { set -- $? "$@"; trap "{ accelci_left \\$? $2 $3; } 2>/dev/null" EXIT; return $1; }; '
    'accelci_left() { [ $1 = 0 ] || [ $3 = none ] || [ -e "$accelci_notes/$3" ] || echo $1 >"$accelci_notes/failed";'
    ' : >"$accelci_notes/$2"; }; '
    'accelci_status() { set -- $?; [ $1 = 0 ] && [ -e "$accelci_notes/failed" ] || return $1;'
    ' read -r accelci_failed <"$accelci_notes/failed"; return $accelci_failed; }; '
)
_EXPORT = "export -f accelci_pipe accelci_stage accelci_left accelci_status; "
_CLOSERS = {
    "if": "fi",
    "case": "esac",
    "{": "}",
    "(": ")",
    **dict.fromkeys(("for", "select", "while", "until"), "done"),
}
_ENDS_OF_CASE = (";;", ";&", ";;&")
_SEPARATORS = (";", "\n", "&", "&&", "||", *_ENDS_OF_CASE)
# These may or may not end before their writer does, so its status never counts.
_STOPS_READING = re.compile(
    r"(?:\S*/)?(?:head(?: |$)|[ef]?grep(?= ).* (?:-[a-zA-Z]*[qm]|--quiet|--silent|--max-count))"
)
_SWITCHED_OFF = re.compile(r"(?m)^[^#\n]*\bset +\+\w*o +pipefail")
_INLINE_SHELL = re.compile(
    r"(?:\w+=\S* |exec |env |time |timeout \S+ )*(?:\S*/)?(?:ba)?sh(?: --?[a-z]+)* -[a-z]*c[a-z]*"
)
_MOST_WORDS_BEFORE = 16  # an inline script
_DOUBLE_QUOTED = re.compile(r'"(?:\\.|\$\{\w+\}|\$(?![({])|[^"\\`$])*"', re.DOTALL)  # with plain variables at most
_MOST_NESTED = 8


@dataclass
class Pipeline:
    """Commands joined by `|`, or one by itself. Each is a list of tokens, without those inside a compound command."""

    commands: list[list[Token]]
    ended_by: str  # the operator after it
    in_loop: bool


@dataclass
class _Block:
    """The script, or a compound command whose end has not come yet, with the pipeline that is being read in it."""

    closer: str | None = None
    commands: list[list[Token]] = field(default_factory=lambda: [[]])
    expects_command: bool = True  # only there is a word such as `if` reserved
    in_loop: bool = False
    in_patterns: bool = False  # of a `case`, where `|` is no pipe


def pipelines(script: str) -> list[Pipeline]:
    """In the order of their ends. None at all where the script's blocks do not close, which the shell will report."""
    found: list[Pipeline] = []
    blocks = [_Block()]

    def end_pipeline(operator: str) -> None:
        block = blocks[-1]
        if all(block.commands):
            found.append(Pipeline(block.commands, operator, block.in_loop))
        block.commands, block.expects_command = [[]], True

    rest = ((script[token.start : token.end], token) for token in tokens(script))
    for text, token in rest:
        block = blocks[-1]
        command = block.commands[-1]
        if text == block.closer and (block.expects_command or (text == ")" and not block.in_patterns)):
            end_pipeline(text)
            blocks.pop()
            blocks[-1].commands[-1].append(token)
        elif block.in_patterns:
            block.in_patterns = text != ")"
        elif text in ("|", "|&"):
            block.commands.append([])
            block.expects_command = True
        elif text in _SEPARATORS:
            if command or text != "\n":  # after a `|`, the line goes on
                end_pipeline(text)
            block.in_patterns = text in _ENDS_OF_CASE
        elif block.expects_command and text in ("then", "else", "elif", "do", "!"):
            end_pipeline(text)
        elif block.expects_command and text == "function":
            next(rest, None)  # its name
        elif (
            text == "("
            and re.match(r"[ \t]*\)", script[token.end : token.end + 20])
            and "=" not in script[token.start - 1]
        ):
            next(rest)  # a function's body follows
            block.commands, block.expects_command = [[]], True
        elif text == "(" and (not block.expects_command or script.startswith("((", token.start)):
            command += [token, *_through(rest, "(", ")")]  # an array, a pattern or arithmetic
            block.expects_command = True
        elif block.expects_command and text == "[[":
            command += [token, *_through(rest, "[[", "]]")]
        elif block.expects_command and text in _CLOSERS:
            command.append(token)
            inner = _Block(_CLOSERS[text], in_loop=block.in_loop or _CLOSERS[text] == "done")
            inner.expects_command, inner.in_patterns = text not in ("for", "select"), text == "case"
            blocks.append(inner)
        else:
            command.append(token)
            block.expects_command &= text == "time"
    end_pipeline("")
    return found if len(blocks) == 1 else []


def _through(rest: Iterator[tuple[str, Token]], opener: str, closer: str) -> Iterator[Token]:
    depth = 1
    for text, token in rest:
        yield token
        depth += (text == opener) - (text == closer)
        if not depth:
            return


def words_of(script: str, command: list[Token]) -> list[str]:
    return [script[token.start : token.end] for token in command if token.is_word]


def with_checked_pipes(script: str, levels: int = _MOST_NESTED) -> str:
    """A pipeline then fails if any of its commands does, except one whose reader stopped early."""
    checked = _checked(script, levels) if "|" in script else script
    return script if checked == script else _FUNCTIONS + _EXPORT * ("export -f" in script) + checked


def with_checked_inline_script(words: Sequence[str]) -> list[str]:
    """The same for a command such as `[bash, -c, SCRIPT]`."""
    at = _inline_script_at(words)
    return [with_checked_pipes(word) if index == at else word for index, word in enumerate(words)]


def _inline_script_at(words: Sequence[str]) -> int | None:
    places = range(2, min(len(words), _MOST_WORDS_BEFORE))
    return next((at for at in places if _INLINE_SHELL.fullmatch(" ".join(words[:at]))), None)


def _checked_word(word: str, levels: int) -> str:
    """A quoted script. Between double quotes, NUL stands in for each `$` that the outer shell expands."""
    if re.fullmatch(r"'[^']*'", word):
        return shlex.quote(with_checked_pipes(word[1:-1], levels))
    if not _DOUBLE_QUOTED.fullmatch(word):
        return word
    script = re.sub(r'\\([\\"$`])|\$', lambda found: found[1] or "\0", word[1:-1])
    return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", with_checked_pipes(script, levels)).replace("\0", "$") + '"'


def _checked(script: str, levels: int) -> str:
    edits: list[tuple[int, int, str]] = []
    until = off.end() if (off := _SWITCHED_OFF.search(script)) else len(script)
    for token in tokens(script) if levels else ():
        inner = [(a, b) for a, b in token.inner if script[a] != "(" and a < until]
        edits += [(a, b, _checked(script[a:b], levels - 1)) for a, b in inner]
    found, kills = pipelines(script), "kill" in script
    for index, pipeline in enumerate(found):
        commands, end = pipeline.commands, pipeline.commands[-1][-1].end
        next_end = found[index + 1].commands[-1][-1].end if index + 1 < len(found) else len(script)
        if commands[0][0].start >= until:
            continue
        for command in commands if levels else ():
            words = [token for token in command if token.is_word]
            at = _inline_script_at(words_of(script, words))
            if at and not words[at].inner and "|" in (word := script[words[at].start : words[at].end]):
                edits.append((words[at].start, words[at].end, _checked_word(word, levels - 1)))
        # PIPESTATUS, and the `$!` of a `kill`, must still speak of the script's own commands.
        looks_itself = pipeline.ended_by != "||" and "PIPESTATUS" in script[end:next_end]
        if len(commands) == 1 or looks_itself or (pipeline.ended_by == "&" and kills):
            continue
        for number, command in enumerate(commands):
            last = number + 1 == len(commands)
            counts = not last and not _STOPS_READING.match(" ".join(words_of(script, commands[number + 1])))
            stage = _quietly(f"accelci_stage {number} {number + 1 if counts else 'none'}")
            before = f"{{ {stage} && :; ( "
            before = before if number else f"{{ {_quietly('accelci_pipe')} && :; {before}"
            after = f" ); }}; {_quietly('accelci_status')}; }}" if last else " ); }"
            edits += [(command[0].start, command[0].start, before), (command[-1].end, command[-1].end, after)]
    parts, at = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[0]):
        parts += [script[at:start], text]
        at = end
    return "".join([*parts, script[at:]])


def _quietly(call: str) -> str:
    """It stays out of what `set -x` prints."""
    return f"{{ {call}; }} 2>/dev/null"
