"""The LLRP 1.0.1 front end of a served reader: specs in, reports and events out."""

import lazy_loader

from ..base.optional_dependencies import require_extra

require_extra("llrpkit", "llrp")

# The public names are listed in __init__.pyi, and each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
