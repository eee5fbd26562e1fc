from .access import Dialogue as Dialogue, Operation as Operation
from .backends.iq import Radio as Radio
from .backends.remote import Remote as Remote
from .churn.flag_monitor import MarkMonitor as MarkMonitor
from .churn.monitor_base import ChurnObservation as ChurnObservation
from .churn.planning import ScanPlan as ScanPlan, plan_scan as plan_scan
from .churn.scan_monitor import Monitor as Monitor
from .filters import Filter as Filter
from .inventory import Search as Search
from .reader import Reader as Reader
from .reply import Reply as Reply
from .results import (
    AccessOutcome as AccessOutcome,
    Inventory as Inventory,
    SlotCounts as SlotCounts,
    TagRead as TagRead,
)
