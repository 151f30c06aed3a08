"""accelci's own messages about an attempt, in Simplified Chinese. They are stored as text, and matched as text."""

import re
from functools import cache

# In order. What stands for `inner`, `then` or `who` is translated too; all else is a name, a figure or a tool's words.
_SENTENCES = {
    "a second card turned sick under it: {inner}": "第二张卡在它运行时出现故障：{inner}",
    "its worker was lost under it twice: {inner}": "它的工作进程两次失联：{inner}",
    "it keeps failing beside an outside process: {inner}": "它在外部进程旁反复失败：{inner}",
    "rank {rank} failed first: {inner}": "rank {rank} 最先失败：{inner}",
    "{inner} (before the test had finished)": "{inner}（测试尚未结束）",
    "timed out after {seconds} s: {inner}": "{seconds} 秒后超时：{inner}",
    "timed out after {seconds} s": "{seconds} 秒后超时",
    "{inner}`; {then}": "{inner}`；{then}",
    "process {pid} is in {place}": "进程 {pid} 位于 {place}",
    "rank {rank} is in {place}": "rank {rank} 位于 {place}",
    "processes {pids} and {pid} wait in {place}": "进程 {pids} 和 {pid} 等待于 {place}",
    "ranks {ranks} and {rank} wait in {place}": "rank {ranks} 和 {rank} 等待于 {place}",
    "its results show no failure, but {inner}": "其结果中没有失败，但{inner}",
    "it exited 0, but its results show {test} failing": "它以 0 退出，但其结果显示 {test} 失败",
    "its results show no test that ran": "其结果显示没有测试运行",
    "{who} was killed by the out-of-memory killer (SIGKILL)": "{who}因内存不足被终止（SIGKILL）",
    "{who} was killed by {signal}": "{who}被 {signal} 终止",
    "{who} exited with status {status}": "{who}已退出，状态为 {status}",
    "{who} could not be started: {why}": "{who}无法启动：{why}",
    "{who} failed: {why}": "{who}失败：{why}",
    "pytest could not collect: {why}": "pytest 无法收集测试：{why}",
    "the test ended pytest's session: {why}": "该测试结束了 pytest 会话：{why}",
    "the teardown of a shared fixture failed after {test}": "共享 fixture 在 {test} 之后清理失败",
    "a worker with {count} device(s) did not collect it{why}": "有 {count} 个设备的工作进程没有收集到它{why}",
    "no file matches the artifact {glob}": "没有文件匹配产物 {glob}",
    "torchrun exited 0, but not all of its {count} ranks ran to their end": "{count} 个 rank 未全部跑完",
    "CTest found no program for it. Was it built?": "CTest 找不到它的程序。是否已构建？",
    "its program {program} was not found": "找不到它的程序 {program}",
    "it vanished, together with the process that watched it": "它与监视它的进程一起消失了",
    "it was ended together with a test that hung": "它随一个卡住的测试一起被终止",
    "it was ended when the time was up": "时间已到，它被终止",
    "the launch ended before it started": "它尚未开始，启动就已结束",
    "torchrun ended it": "torchrun 终止了它",
    "the run was stopped": "运行已被停止",
}
_SUBJECTS = {
    "it": "它",
    "the test's process": "测试进程",
    "the command": "命令",
    "the build": "构建",
    "the set-up": "环境准备",
    "the listing": "测试收集",
    "the probe": "探针",
    "pytest": "pytest ",
    "pytest's controller": "pytest 的控制进程",
    "after its tests, pytest": "测试结束后，pytest ",
    "between tests, pytest": "在两个测试之间，pytest ",
    "torchrun": "torchrun ",
}
_LONGEST = 2000


@cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    def part(found: re.Match[str]) -> str:
        return f"(?P<{found[1]}>{'|'.join(map(re.escape, _SUBJECTS)) if found[1] == 'who' else '.*?'})"

    sources = {re.sub(r"\\\{(\w+)\\\}", part, re.escape(english)): text for english, text in _SENTENCES.items()}
    return [(re.compile(source, re.DOTALL), text) for source, text in sources.items()]


def ending_in_chinese(message: str) -> str:
    """The message itself, unless it is one of accelci's."""
    for pattern, text in _patterns() if len(message) < _LONGEST else ():
        if found := pattern.fullmatch(message):
            parts = found.groupdict()
            translated: dict[str, str] = {
                name: ending_in_chinese(parts[name]) for name in ("inner", "then") if name in parts
            }
            if "then" not in parts or translated["then"] != parts["then"]:
                return text.format_map({**parts, **translated, "who": _SUBJECTS.get(parts.get("who", ""))})
    return message
