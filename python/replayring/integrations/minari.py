"""Minari datasets in and out: `table_for` describes a table, `load` fills it, and `save` writes one to a dataset."""

from replayring.integrations._optional import needs

with needs(__name__, "minari h5py pillow tqdm"):
    from replayring.integrations._minari_load import load, table_for
    from replayring.integrations._minari_save import save

__all__ = ["load", "save", "table_for"]
