"""The neural count estimator: inference, model files, training and export to C."""
