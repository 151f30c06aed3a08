"""Causes in Simplified Chinese. The page's other words are in `static/chinese.js`."""

from accelci.causes import Cause, Why

SENTENCES: dict[Why, str] = {
    Why.SEVERAL: "",
    Why.IN_CELL: "{cell}",
    Why.MACHINE_ERROR: "{text}",
    Why.CANCELLED: "运行被 {signal} 取消",
    Why.ENDED_EARLY: "此项尚未完成，运行就已结束",
    Why.RUN_TIMEOUT: "运行达到了 {seconds} 秒的时限",
    Why.RUN_MAX_FAILURES: "运行在 {count} 次失败后停止",
    Why.SUITE_MAX_FAILURES: "套件自身的选项使其在 {count} 次失败后停止",
    Why.STEP_SICKENS_CARDS: "已停止，因为其{step}步骤中又有一张卡出现故障",
    Why.RUN_SICKENS_CARDS: "已停止，因为本次运行有 {count} 次占用期间卡出现故障。最近一次",
    Why.WORKERS_FAIL_EARLY: "使用 {width} 个设备的工作进程屡次在运行测试之前失败",
    Why.RETRY_CAP: "已有超过 {count} 个测试失败，因此不再重试",
    Why.NEEDED_CELL_FAILED: "所依赖的 {cell} 失败了",
    Why.NEEDED_CELL_UNFINISHED: "所依赖的 {cell} {verdict}",
    Why.REQUIRED_TEST_FAILED: "所依赖的测试 {test} 未通过",
    Why.DEPENDENCY_CYCLE: "它所等待的测试也在等待它",
    Why.FIXTURE_SERVER_LOST: "其 fixture 的服务已随所在的工作进程一起结束",
    Why.STILL_FAILS: "修改前失败的测试仍然失败，因此不运行其余测试",
    Why.CELL_NOT_CHOSEN: "源码在其上次结果之后已改变，而 `--cell` 未包含它",
    Why.NO_INPUT: "没有任何输入包含此单元的结果",
    Why.ONLY_NAMED: "各输入只运行了指定名称的测试",
    Why.NARROWED_BY_VARIABLE: "{variable} 排除了部分测试。如果套件本应如此，请在工作流的 `env` 中设置它",
    Why.DIFFERENT_SOURCES: "各输入运行的源码不同，而结论只能针对同一份源码",
    Why.SHARDS_MISSING: "没有任何输入列出分片 {shards} 的测试",
    Why.SHARD_COUNTS_DIFFER: "各分片的划分不同：分片总数为 {counts}",
    Why.SHARD_LISTINGS_DIFFER: "各分片的计划不同：测试列表不一致。请让每个作业使用相同的源码和设备",
    Why.SHARD_SPLITS_DIFFER: "各分片的划分不同。请让每个作业使用相同的 --durations 和相同的选择",
    Why.SKIPPED_BESIDE_FAILURE: "{tests} 在 {test} 尚未通过时被跳过，而后者现已通过。`accelci rerun` 会运行它们",
    Why.SKIPPED_BEFORE_STOP: "{tests} 在一次中途停止的运行中被跳过。`accelci rerun` 会运行它们",
    Why.PROBABLY_MEANT: "是否想要 {name}？",
    Why.DISABLED_BY_SUITE: "已被套件禁用",
    Why.DISABLED_BY_LIST: "已被 {list} 禁用",
    Why.TOO_WIDE: "需要 {width} 个设备，而运行器 {runner} 只有 {widest} 个",
    Why.WIRING: "需要 {width} 个设备，但卡间互联不允许：{rule}",
    Why.NAME_MATCHES_NOTHING: "没有测试与 {name} 匹配",
    Why.ENTRY_MATCHES_NOTHING: "{list} 中的条目 {name} 不匹配任何测试",
    Why.TESTS_FOR_STALE: "`tests_for` 中的 {name} 不匹配任何测试，因此运行全部测试",
    Why.TESTS_FOR_SKIPPED: "`tests_for` 所列的测试均已禁用或卡数不足，因此运行全部测试",
    Why.NARROW_LISTING: "{cell} 收集测试时只用了 {widest} 个设备中的 {width} 个，可能遗漏测试",
    Why.HOST_UNFIT: "未使用主机 {host}：{lack}",
    Why.HOST_LOST: "主机 {host} 已失联",
    Why.NO_HOST_PREPARED: "没有一台主机准备成功",
    Why.NO_HOST_FOR_STEP: "其{step}步骤需要 {width} 个设备，但没有主机满足",
    Why.NO_ROOM: "没有更多可用资源",
    Why.REQUIREMENT_UNCHECKED: "此处无法检查所要求的 {key}。请使用 `node_selector`",
    Why.NO_CACHE_VOLUME: "{cell} 的运行器没有 `cache_volume`，因此缓存不会保留到下次运行",
    Why.NO_SLICES: "{cell} 在 {host} 上使用整颗芯片：切分需要容器引擎的 {runtime} 运行时",
    Why.WORKER_LOST_AT_EXIT: "一个工作进程在退出时失联",
    Why.WORKER_STOPPED: "已被停止",
    Why.ARTIFACTS_NOT_FETCHED: "无法取回它在 {hosts} 上的产物",
    Why.SOURCE_CHANGED: "{file} 在运行期间发生了变化，因此本次运行不代表任何提交",
    Why.LEAK_OUTSIDE_TESTS: "在测试之外残留了 {process}，已将其终止",
    Why.UNKILLABLE: "无法终止 {process}，在其退出之前暂停使用 {host} 上的 {cards}",
    Why.NEEDS_DEVICES: "需要 {width} 个设备",
    Why.NO_USABLE_CARD: "没有可用的卡",
    Why.CARD_WITHHELD: "{host} 上的 {card} 不可用：{state}",
    Why.CARD_NOT_USED: "未使用 {host} 上的 {card}：{state}",
    Why.CARD_BUSY: "{host} 上的 {card} 正被 {holder} 占用",
    Why.CARD_SPLIT: "{host} 上的 {card} 已被切分为 vNPU",
    Why.CARD_FAILED_PROBE: "{host} 上的 {card} 已暂停使用：{output}",
    Why.CELL_AVOIDS_CARD: "{cell} 不使用 {host} 上的 {card}：{output}",
    Why.CARD_TURNED_SICK: "{host} 上的 {vendor} 设备 {device} 出现故障：{symptom}",
    Why.OUTSIDE_PROCESS: "{test} 在 {host} 上失败时，accelci 之外的进程 {pid} 正在使用 {card}，可能是失败的原因",
}
# By the fact's name: those that are accelci's own words. All other facts are names, figures or a tool's output.
_FACTS = {
    "verdict": {"inconclusive": "没有结论", "cancelled": "已被取消"},
    "step": {"build": "构建", "collection": "收集"},
}


def in_chinese(cause: Cause) -> str:
    """Raises KeyError where a stored cause lacks a fact that its sentence names."""
    facts = {name: _FACTS.get(name, {}).get(fact, fact) for name, fact in cause.facts.items()}
    parts = SENTENCES[cause.kind].format_map(facts), "；".join(map(in_chinese, cause.because))
    return "：".join(filter(None, parts))
