"""Constants shared by packages that do not import each other."""

MAX_Q = 15

# Later than any simulated time, and small enough that adding a duration cannot overflow an int64.
INFINITE_TIME_NS = 2**62
