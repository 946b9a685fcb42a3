"""Read a transformers classifier, and write one with its tokenizer or image processor."""

import json
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError, MissingExtraError, warn
from worstgroup.data.files import writing_folder

# Tells an earlier export, which may be replaced, from a model folder, which may not.
MARKER = "worstgroup.json"


def load_pretrained(source: str) -> Any:
    """The model under the class that saved it; an Auto class could add a fresh head."""
    transformers = _transformers()
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        kind = getattr(transformers, (config.architectures or [""])[0], None)
        if kind is None:
            raise ValueError("its config names no architecture of transformers")
        return kind.from_pretrained(source)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load {source} as a transformers model: {error}. Name the folder that "
            "save_pretrained wrote, or load the model yourself and export it from Python."
        ) from error


def write_pretrained(model: Any, path: Path, about: dict[str, Any], *, download: bool) -> None:
    preprocessor = _preprocessor(model, download)
    with writing_folder(path, exported_files(path)) as folder:
        model.save_pretrained(folder)
        if preprocessor is not None:
            preprocessor.save_pretrained(folder)
        files = sorted(entry.name for entry in folder.iterdir())
        (folder / MARKER).write_text(json.dumps(about | {"files": files}, indent=2))
    if preprocessor is None:
        warn(
            "No tokenizer or image processor was found where the model came from. Add yours with "
            f"its save_pretrained({str(path)!r})."
        )


def exported_files(path: Path) -> frozenset[str]:
    try:
        return frozenset({MARKER, *json.loads((path / MARKER).read_bytes())["files"]})
    except (OSError, ValueError, KeyError, TypeError):
        return frozenset()


def _preprocessor(model: Any, download: bool) -> Any:
    transformers, source = _transformers(), model.name_or_path
    options = {"local_files_only": not download, "trust_remote_code": False}
    if not source:
        return None
    try:
        if model.main_input_name == "pixel_values":
            return transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    except (OSError, ValueError, ImportError):
        return None
    # With no files to read, transformers makes up a tokenizer that knows no words.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_tokens) else None


def _transformers() -> Any:
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError as error:
        raise MissingExtraError("torch", "Exporting a transformers model") from error
    return transformers
