"""The Gen2 air interface: commands, CRCs, timing, traces, line codes and waveforms."""
