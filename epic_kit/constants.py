"""The benchmark's vocabulary: its sensors and its rating scale."""

SENSORS = ("ecg", "bvp", "gsr", "rsp", "skt", "emg_zygo", "emg_coru", "emg_trap")
DIMENSIONS = ("valence", "arousal")
LOWEST, NEUTRAL, HIGHEST = 0.5, 5.0, 9.5
LABEL_STEP_MS = 50
