"""The dtype that NumPy lacks."""

from typing import Any

from replayring._errors import FailedPrecondition


def as_bfloat16(bits: Any) -> Any:
    try:
        import ml_dtypes
    except ImportError as error:
        raise FailedPrecondition(
            "NumPy needs the ml_dtypes package for bfloat16; install it or use .torch()"
        ) from error
    return bits.view(ml_dtypes.bfloat16)
