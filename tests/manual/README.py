"""The README's examples are short forms of two guides."""

import runpy

runpy.run_module("manual.guide-risk-model")
runpy.run_module("manual.guide-network")
