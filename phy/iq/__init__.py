"""The link as baseband samples: line coding, waveform synthesis and the reader's receiver.

Positions are in samples and may be fractional. Sample n is the mean of the signal from n to n + 1.
"""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
