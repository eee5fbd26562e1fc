"""Judges frames by the Gen2 standard, from their times and bits alone (docs/audit.md)."""

from .diagram import save_diagram
from .judge import audit
from .listing import ListedFrame, list_frames
from .report import Report, Verdict, Violation
from .vcd_file import save_vcd

__all__ = [
    "ListedFrame",
    "Report",
    "Verdict",
    "Violation",
    "audit",
    "list_frames",
    "save_diagram",
    "save_vcd",
]
