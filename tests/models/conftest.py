import numpy as np
import pytest

from epic_kit.core.clips import Clip
from epic_kit.core.series import Series


@pytest.fixture
def clip():
    """A clip with constant or given ratings on the standard scale, whose one track is also its one window feature."""

    def make(subject, video, rating, track=0.0, seconds=100):
        time_ms = np.arange(seconds * 5 + 1) * 200.0
        series = Series(0.0, 5.0, ("track",), np.broadcast_to(track, time_ms.shape)[:, None].astype(np.float32))
        labels = np.broadcast_to(rating, (len(time_ms), 2)).astype(float)
        return Clip(str(subject), str(video), f"sub_{subject}_vid_{video}", series, series, time_ms, labels)

    return make
