from importlib.util import find_spec

# Doctests import every module, and these need the torch extra.
collect_ignore_glob = [] if find_spec("torch") else ["src/*/neural/*", "src/*/workflow/train_*"]
