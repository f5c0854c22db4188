"""The names that people give to sensors."""

import re

from epic_kit.core.constants import SENSORS

USUAL_NAMES = {
    "ecg": ("ekg", "electrocardiogram"),
    "bvp": ("ppg", "pleth", "blood_volume_pulse", "photoplethysmogram"),
    "gsr": ("eda", "skin_conductance", "electrodermal_activity", "galvanic_skin_response"),
    "rsp": ("resp", "respiration", "breathing"),
    "skt": ("temp", "temperature", "skin_temp", "skin_temperature"),
    "emg_zygo": ("emg_zygomaticus", "zygomaticus", "zygo"),
    "emg_coru": ("emg_corrugator", "emg_corr", "corrugator", "coru"),
    "emg_trap": ("emg_trapezius", "trapezius"),
}
_SENSOR_OF = {name.replace("_", ""): sensor for sensor in SENSORS for name in (sensor, *USUAL_NAMES[sensor])}


def words_of(name: str) -> list[str]:
    """The words of a name in lower case, whatever stands between them."""
    return re.findall(r"[^\W_]+", name.lower())


def canonical_sensor(name: str) -> str:
    """The sensor that `name` is a usual name of, such as `bvp` for `PPG`. Any other name comes back as it is."""
    return _SENSOR_OF.get("".join(words_of(name)), name)
