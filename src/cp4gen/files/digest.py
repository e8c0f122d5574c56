"""Short names for contents."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """Return a short, stable name for arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part, dtype=float).data)
            part = part.shape
        hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:10]
