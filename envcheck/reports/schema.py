"""The JSON Schema of a report. To rewrite the shipped copy: `python -m envcheck.reports.schema`."""

import json
from pathlib import Path

import msgspec

from envcheck.model.release import REPORT_SCHEMA
from envcheck.model.report import Report

SHIPPED = Path(__file__).with_name("report.schema.json")


def generate() -> str:
    schema = msgspec.json.schema(Report)
    for name, definition in schema["$defs"].items():
        # How a generic class is spelled, and how its docstring is indented, depends on the Python release.
        definition.pop("title", None)
        definition["description"] = " ".join(definition.get("description", name).split())
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"envcheck report, schema {REPORT_SCHEMA}",
    }
    return json.dumps(head | schema, indent=1) + "\n"


if __name__ == "__main__":
    SHIPPED.write_text(generate(), encoding="utf-8", newline="\n")
