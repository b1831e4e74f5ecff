"""How long people wait for a large language model: the `ttft` command's own engine, for notebooks and scripts.

`run`, `plan` and `explain` take a scenario as a built-in name, a path or a dict. `docs/python.md` is the manual.
"""

from ._commands import explain, plan, run
from ._errors import Error, InputError, ResultWarning
from ._native import __version__
from ._outputs import Explanation, Plan, Results
from ._plots import Plot, Plots

__all__ = [
    "Error",
    "Explanation",
    "InputError",
    "Plan",
    "Plot",
    "Plots",
    "ResultWarning",
    "Results",
    "__version__",
    "explain",
    "plan",
    "run",
]
