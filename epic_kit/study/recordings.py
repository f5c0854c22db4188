"""A study's recordings, with the files that hold different sensors of one recording joined."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from epic_kit.core.files import digest
from epic_kit.io.inputs import About, Loaded, loaded, recording_reader, try_inputs
from epic_kit.io.options import ReadOptions
from epic_kit.io.readers import Read, read_all
from epic_kit.io.recording import Inputs
from epic_kit.signals.extractor import Extractor
from epic_kit.study.sources import Source

Recorded = tuple[Source, Loaded]


def read_recordings(
    sources: Sequence[Source], inputs: Inputs, options: ReadOptions, extractors: Sequence[Extractor], faults: list[str]
) -> list[Recorded]:
    """Those that can be read. The faults of the rest are added to `faults`."""
    results = try_inputs([s.content for s in sources], inputs, options, extractors, [s.name for s in sources])
    faults += [str(result) for result in results if not isinstance(result, Loaded)]
    readable = [
        (source, _hashed(source, each))
        for source, each in zip(sources, results, strict=True)
        if isinstance(each, Loaded)
    ]
    groups = _groups(readable, faults)

    companions = {first[0].content: [source.content for source, _ in rest] for first, *rest in groups if rest}
    reader = recording_reader(inputs, options, extractors, companions)
    joined = dict(zip(companions, read_all([(path, reader) for path in companions]), strict=True))
    recordings = []
    for (source, alone), *rest in groups:
        if not rest:
            recordings.append((source, alone))
        elif isinstance(read := joined[source.content], Read):
            recordings.append((source, loaded(read, source.name)))
        else:
            faults.append(str(read))
    return recordings


def _hashed(source: Source, recording: Loaded) -> Loaded:
    """A data frame is known by all its content, as a file is, whichever of its sensors were read."""
    if isinstance(frame := source.content, Path):
        return recording
    import pandas as pd

    numbered = frame.index.dtype.kind == "i" and frame.index.name is None  # any other index may hold the times
    rows = pd.util.hash_pandas_object(frame, index=not numbered, categorize=False).to_numpy()
    content = repr(list(frame.columns)).encode() + rows.tobytes()
    return replace(recording, about=replace(recording.about, digest=digest(content)))


def _groups(recordings: Sequence[Recorded], faults: list[str]) -> list[list[Recorded]]:
    """Files with the same ids belong together if they overlap in time and share no sensor."""
    by_ids: dict[tuple, list[list[Recorded]]] = defaultdict(list)
    for source, recording in recordings:
        groups = by_ids[source.subject, source.stimulus]
        fitting = [group for group in groups if all(_complement(recording.about, other.about) for _, other in group)]
        if fitting and isinstance(source.content, Path):
            fitting[0].append((source, recording))
        else:
            groups.append([(source, recording)])
    for groups in by_ids.values():
        for group, other in permutations(groups, 2):
            if group[1:] and _overlap(group[0][1].about, other[0][1].about):  # as where each day's clock starts at 0
                faults.append(
                    f"{group[1][0].name}: it could belong with {group[0][0].name} or with {other[0][0].name}, which "
                    "cover the same times. Put {stimulus} into the path where it tells them apart."
                )
                break
    return [group for groups in by_ids.values() for group in groups]


def _overlap(first: About, second: About) -> bool:
    return min(first.end_ms, second.end_ms) > max(first.start_ms, second.start_ms)


def _complement(first: About, second: About) -> bool:
    return _overlap(first, second) and not set(first.sensors) & set(second.sensors)
