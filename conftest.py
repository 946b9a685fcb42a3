from importlib.util import find_spec

# Doctests import every module, and these need the torch extra.
_NEED_TORCH = [
    "src/*/neural/*",
    "src/*/jobs/embed.py",
    "src/*/jobs/train/*",
    "src/*/results/train.py",
]
_HAS_TORCH = all(map(find_spec, ("torch", "transformers", "accelerate", "PIL")))
collect_ignore_glob = [] if _HAS_TORCH else _NEED_TORCH
collect_ignore_glob += [] if find_spec("onnx") else ["src/*/export/onnx_table.py"]
