from importlib.util import find_spec

# Doctests import every module, and these need the torch extra.
_NEED_TORCH = [
    "src/*/neural/*",
    "src/*/export/torch_module.py",
    "src/*/export/transformers_model.py",
    "src/*/workflow/embed_passes.py",
    "src/*/workflow/train_network.py",
    "src/*/workflow/train_run.py",
]
_HAS_TORCH = all(map(find_spec, ("torch", "transformers", "accelerate", "PIL")))
collect_ignore_glob = [] if _HAS_TORCH else _NEED_TORCH
