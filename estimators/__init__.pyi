from .bayes import Posterior as Posterior, posterior as posterior
from .count import (
    COUNT_METHODS as COUNT_METHODS,
    count_tags as count_tags,
)
from .evaluation import EvaluationSet as EvaluationSet, exam as exam
from .frame_count import FrameCount as FrameCount, count_frame as count_frame
from .monte_carlo import simulate_frames as simulate_frames
