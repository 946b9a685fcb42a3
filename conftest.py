from importlib.util import find_spec

# Doctests import every module, and these need the torch extra.
_NEED_TORCH = [
    "src/*/training/*",
    "src/*/data/io/images.py",
    "src/*/models/networks/*",
    "src/*/export/encoder.py",
    "src/*/export/torch_module.py",
    "src/*/workflow/embed/embed.py",
    "src/*/workflow/embed/loaders.py",
    "src/*/workflow/embed/passes.py",
    "src/*/workflow/train/*",
]
_HAS_TORCH = all(map(find_spec, ("torch", "transformers", "accelerate", "PIL")))
collect_ignore_glob = [] if _HAS_TORCH else _NEED_TORCH
collect_ignore_glob += [] if find_spec("onnx") else ["src/*/export/onnx_table.py"]
