"""Write a transformers classifier with its tokenizer or image processor."""

from pathlib import Path
from typing import Any

from worstgroup.core.errors import warn
from worstgroup.data.io.files import (
    is_as_listed,
    listed_files,
    require_own_folder,
    surviving,
    write_receipt,
    writing_folder,
)

# Tells an earlier export, which may be replaced, from a model folder, which may not.
RECEIPT = "worstgroup.json"


def require_place(path: Path, *, overwrite: bool) -> None:
    receipt = surviving(path) / RECEIPT
    require_own_folder(
        receipt.parent, listed_files(receipt), lambda _: is_as_listed(receipt), overwrite=overwrite
    )


def write_pretrained(model: Any, processor: Any, path: Path, about: dict[str, Any]) -> None:
    with writing_folder(path, listed_files(surviving(path) / RECEIPT)) as folder:
        model.save_pretrained(folder)
        if processor is not None:
            processor.save_pretrained(folder)
        write_receipt(folder / RECEIPT, about)
    if processor is None:
        warn(
            "No tokenizer or image processor was found where the model came from. Add yours with "
            f"its save_pretrained({str(path)!r})."
        )
