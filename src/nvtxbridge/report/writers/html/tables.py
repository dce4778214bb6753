"""The terminal's columns as the page takes them."""

from typing import Any

from nvtxbridge._messages import printable
from nvtxbridge.report.writers.columns import Column


def of(columns: list[Column]) -> list[dict[str, Any]]:
    return [
        {"title": heading[0].upper() + heading[1:], "cells": [printable(cell) for cell in cells]}
        for heading, cells, _ in columns
        if any(cells)
    ]
