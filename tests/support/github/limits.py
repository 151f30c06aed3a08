"""What GitHub refuses although its description allows it."""

from support.github.messages import Refused


def _hold(rules):
    if broken := [message for message, kept in rules.items() if not kept]:
        raise Refused(422, "Validation Failed", broken)


def _size(text):
    return len(text.encode())


def status(body):
    context, description = body["context"], body.get("description", "")
    _hold(
        {
            "state is not included in the list": body["state"] in ("error", "failure", "pending", "success"),
            "description is too long": len(description) <= 140,
            "context is too long": len(context) <= 255,
            "4-byte Unicode is not accepted": max(context + description) <= "\uffff",
        }
    )


def comment(body):
    _hold({"body is blank": body["body"].strip(), "body is too long": _size(body["body"]) <= 65_536})


def issue(body):
    title, text = body.get("title", ""), body.get("body", "")
    _hold({"title is too long": len(title) <= 256, "body is too long": _size(text) <= 65_536})


def check_run(body):
    output = body.get("output", {})
    annotations = output.get("annotations", ())
    _hold(
        {
            "a completed run needs a conclusion": body.get("status") != "completed" or "conclusion" in body,
            "only GitHub sets stale": body.get("conclusion") != "stale",
            "summary is too long": _size(output.get("summary", "")) <= 65_535,
            "text is too long": _size(output.get("text", "")) <= 65_535,
            "too many annotations": len(annotations) <= 50,
        }
    )
    for each in annotations:
        _hold(
            {
                "lines start at 1": 1 <= each["start_line"] <= each["end_line"] < 2**31,
                "columns need one line": "start_column" not in each or each["start_line"] == each["end_line"],
                "message is blank": each["message"].strip(),
                "message is too long": _size(each["message"]) <= 64_000,
                "raw_details is too long": _size(each.get("raw_details", "")) <= 64_000,
                "title is too long": _size(each.get("title", "")) <= 255,
            }
        )
