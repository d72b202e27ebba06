"""The JSON Schema of a report. To rewrite the shipped copy: `python -m envcheck.reports.schema`."""

import json
from pathlib import Path
from typing import Any

import msgspec

from envcheck.model.release import REPORT_SCHEMA
from envcheck.model.report import Report

SHIPPED = Path(__file__).with_name("report.schema.json")
_DEFINITIONS = "#/$defs/"


def generate() -> str:
    """The same text on every Python release, though they spell generic classes and indent docstrings differently."""
    definitions = msgspec.json.schema(Report)["$defs"]
    names = {"Report": "Report"}

    def tidy(node: Any, place: str) -> Any:
        if isinstance(node, list):
            return [tidy(item, place) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            old = node["$ref"].removeprefix(_DEFINITIONS)
            generic = definitions[old]["title"].partition("[")[0] == "Fact"
            node = node | {"$ref": _DEFINITIONS + names.setdefault(old, f"Fact.{place}" if generic else old)}
        return {key: tidy(value, place) for key, value in node.items()}

    tidied: dict[str, Any] = {}
    while len(tidied) < len(names):  # tidying one meets others
        old, name = list(names.items())[len(tidied)]
        definition = definitions[old]
        tidied[name] = definition | {
            "title": name,
            "description": " ".join(definition.get("description", name).split()),
            "properties": {key: tidy(value, f"{name}.{key}") for key, value in definition["properties"].items()},
        }
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"envcheck report, schema {REPORT_SCHEMA}",
        "$ref": f"{_DEFINITIONS}Report",
        "$defs": {name: dict(sorted(definition.items())) for name, definition in tidied.items()},
    }
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    SHIPPED.write_text(generate(), encoding="utf-8", newline="\n")
