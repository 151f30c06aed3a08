import pytest

from accelci.config.notations import check_pattern, filter_matches, path_matches


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("*", ["a.md", ".env"], ["docs/a.md"]),
        ("**", ["a", "a/b/c"], []),
        ("*.jsx?", ["a.js", "a.jsx"], ["a.jsxx", "a.jsy", "d/a.js"]),
        ("**.py", ["a.py", "x/y/a.py"], ["a.pyc", "apy"]),
        ("docs/*", ["docs/a"], ["docs/a/b", "x/docs/a"]),
        ("docs/**/*.md", ["docs/a.md", "docs/x/y/a.md"], ["docsa.md"]),
        ("**/src/**", ["src/a", "x/src/y/a"], ["mysrc/a"]),
        ("a**/b", ["a/b", "ax/y/b"], ["ab"]),
        ("v[0-9]+/[CB]at", ["v12/Cat"], ["v/Cat", "v1/Hat"]),
        (r"c\+\+/\[x]", ["c++/[x]"], ["cc/x"]),
        ("算子/a(1).cc", ["算子/a(1).cc"], ["算子/a1.cc", "算子/a(1).cc/x"]),
    ],
)
def test_githubs_rules(pattern, matched, unmatched):
    check_pattern(pattern)
    assert [path for path in matched + unmatched if path_matches(pattern, path)] == matched


def test_the_last_match_wins():
    patterns = ["*.md", "!README.md", "README*", "!README.rst"]
    files = ["a.md", "README.md", "README.doc", "README.rst", "a.py"]
    assert [file for file in files if filter_matches(patterns, file)] == files[:3]


@pytest.mark.parametrize("pattern", ["", "/a", "./a", "a/", "?a", "*+", "c++", "[a", "[z-a]", "[^a]", "[]"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(ValueError, match=r"'.*'"):
        check_pattern(pattern)
