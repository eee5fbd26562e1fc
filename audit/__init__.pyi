from .auditor import audit as audit
from .outputs.diagram import save_diagram as save_diagram
from .outputs.listing import ListedFrame as ListedFrame, list_frames as list_frames
from .outputs.vcd import save_vcd as save_vcd
from .report import Report as Report, Verdict as Verdict, Violation as Violation
