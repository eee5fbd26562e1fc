"""The paper's hyperparameters and results, by frame size."""

FRAME_SIZES = (4, 8, 16, 32, 128, 256)
FRAMES_PER_TAG_COUNT = 100_000
DROPOUT_RATE = 0.2
LEARNING_RATE = 0.001
EPOCH_COUNT = 100

# Each tuple below has one value per entry of FRAME_SIZES.
ACCURACY = {  # Table 5
    "network": (0.3354, 0.2856, 0.2405, 0.1978, 0.1125, 0.0574),
    "forest": (0.3359, 0.2822, 0.2437, 0.1954, 0.1212, 0.0946),
    "ilcm": (0.2355, 0.2728, 0.2327, 0.1706, 0.0442, 0.0280),
}
MAE = {  # Table 6
    "network": (2.23, 2.56, 3.57, 5.23, 11.27, 16.06),
    "forest": (2.23, 2.5, 3.69, 5.324, 11.93, 18.19),
    "ilcm": (2.182, 2.61, 4.31, 6.98, 17.38, 27.29),
}
QUANTIZATION_ACCURACY = {  # Table 7's accuracies
    "network": (0.3333, 0.2853, 0.2311, 0.1900, 0.0803, 0.0671),
    "network_int8": (0.3272, 0.2758, 0.2204, 0.1208, 0.0408, 0.0303),
}

# Section 5.4: the throughput at one frame size.
THROUGHPUT_FRAME_SIZE = 256
THROUGHPUT = {"network": 0.2498, "ilcm": 0.2265}
