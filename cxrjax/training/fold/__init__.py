"""The training of one fold: initialisation, steps, checkpoints, calibration and the diagnosis head."""
