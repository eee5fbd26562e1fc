"""Export the network as one C header, for a reader's microcontroller."""

from pathlib import Path
from string import Template

from ...base.constants import MAX_Q
from ..frame_size import MAX_PRIOR_LOAD
from .network import INPUT_BITS, INPUT_COUNT, SURPLUS_BITS, WEIGHT_BITS, Weights


def render_c_header(weights: Weights) -> str:
    """Return C99 source for `gen2emu_count_tags` and `gen2emu_next_q`, bit-exact with Python."""
    template = Template(Path(__file__).with_name("count.h.in").read_text(encoding="utf-8"))
    rows = (", ".join(f"{weight:6}" for weight in row) for row in weights)
    return template.substitute(
        rows="\n".join(f"    {{{row}}}," for row in rows),
        unit_count=len(weights),
        input_count=INPUT_COUNT,
        input_bits=INPUT_BITS,
        weight_bits=WEIGHT_BITS,
        surplus_bits=SURPLUS_BITS,
        max_load=MAX_PRIOR_LOAD,
        max_q=MAX_Q,
    )
