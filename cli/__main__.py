"""`python -m gen2emu.cli` is the `gen2emu` command."""

from .main import main

main()
