"""MediaPipe's face detectors and face mesh. Their weights are inside the package: nothing is fetched."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# A MediaPipe graph takes one picture at a time.
_turn = threading.Lock()
_meshed = threading.Event()


class Detection(NamedTuple):
    score: float
    # 2 x 2: the centre of the person's right eye, then of the left, as x and y in pixels.
    eyes: np.ndarray


@contextmanager
def _native_log_silenced() -> Iterator[None]:
    """Silence stderr, where MediaPipe's C++ library logs its set-up. It has no setting against that."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@cache
def _models() -> dict[str, Any]:
    warnings.filterwarnings("ignore", message=r"SymbolDatabase\.GetPrototype")
    with _native_log_silenced():
        from mediapipe.python.solutions.face_detection import FaceDetection
        from mediapipe.python.solutions.face_mesh import FaceMesh

        models = {
            "near": FaceDetection(model_selection=0),
            "far": FaceDetection(model_selection=1),
            "mesh": FaceMesh(static_image_mode=True, refine_landmarks=True),
        }
        # They finish starting, and so finish logging, with their first picture.
        for model in models.values():
            model.process(np.zeros((32, 32, 3), np.uint8))
    return models


def detect(pixels: np.ndarray, far: bool) -> list[Detection]:
    """Return the roughly upright faces. The `far` model finds small ones, and the other finds large ones."""
    with _turn:
        faces = _models()["far" if far else "near"].process(np.ascontiguousarray(pixels)).detections
    size = pixels.shape[1::-1]
    return [
        Detection(
            face.score[0], np.array([(at.x, at.y) for at in face.location_data.relative_keypoints[:2]]) * size
        )
        for face in faces or []
    ]


def mesh(pixels: np.ndarray) -> np.ndarray | None:
    """Return the 478 x 2 landmarks of one upright face, in pixels, or None if there is no face."""
    # The mesh logs once more, with the first face that it finds.
    with _turn, nullcontext() if _meshed.is_set() else _native_log_silenced():
        if faces := _models()["mesh"].process(np.ascontiguousarray(pixels)).multi_face_landmarks:
            _meshed.set()
    return np.array([(at.x, at.y) for at in faces[0].landmark]) * pixels.shape[1::-1] if faces else None
