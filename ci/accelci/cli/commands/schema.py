import json


def schema() -> None:
    """Print the JSON Schema of a workflow, for editors."""
    from accelci.config.schema import workflow_schema
    from accelci.suites import PRESET_KINDS
    from accelci.vendors import VENDORS

    print(json.dumps(workflow_schema(VENDORS, PRESET_KINDS), indent=2))
