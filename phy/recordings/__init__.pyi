from .decoder import Decoded as Decoded, decode as decode, iter_frames as iter_frames
from .formats.registry import open_recording as open_recording
from .formats.sigmf import SigmfWriter as SigmfWriter
from .frame import CAUSES as CAUSES, Command as Command, Frame as Frame, Reply as Reply
from .plot import plot_frames as plot_frames
from .recording import Recording as Recording
