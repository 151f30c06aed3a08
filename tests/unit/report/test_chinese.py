import re
from string import Formatter

import pytest

from accelci.causes import Why
from accelci.report.page.chinese import SENTENCES, in_chinese


def facts_in(sentence):
    return {name for _, name, _, _ in Formatter().parse(sentence) if name}


@pytest.mark.parametrize("kind", Why)
def test_every_kind_is_translated_with_all_of_its_facts(kind):
    assert kind in SENTENCES, f"add {kind} to report/page/chinese.py"
    assert facts_in(SENTENCES[kind]) == facts_in(kind.sentence)
    has_words = bool(re.sub(r"\{\w+\}", "", kind.sentence))
    assert bool(re.search("[一-鿿]", SENTENCES[kind])) == has_words


def test_the_causes_behind_a_cause_are_translated_too():
    lost = Why.HOST_LOST(Why.MACHINE_ERROR(text="ssh: {timed out}"), host="npu-01")
    cause = Why.NO_HOST_PREPARED(lost, Why.NO_USABLE_CARD())
    assert in_chinese(cause) == "没有一台主机准备成功：主机 npu-01 已失联：ssh: {timed out}；没有可用的卡"


def test_our_own_words_among_the_facts_are_translated_and_names_are_not():
    cause = Why.NEEDED_CELL_UNFINISHED(cell="cancelled", verdict="cancelled")
    assert in_chinese(cause) == "所依赖的 cancelled 已被取消"
