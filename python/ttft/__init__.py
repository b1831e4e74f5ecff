"""How long people wait for a large language model: the `ttft` command's own engine, for notebooks and scripts.

`run`, `plan`, `explain` and `export` take a scenario as a built-in name, a path or a dict. `import_` makes one from a
deployment's own files. `docs/python.md` is the manual.
"""

from ._commands import explain, export, import_, plan, run
from ._errors import Error, InputError, ResultWarning
from ._native import __version__
from ._outputs import Explanation, Imported, Plan, Results
from ._plots import Plot, Plots

__all__ = [
    "Error",
    "Explanation",
    "Imported",
    "InputError",
    "Plan",
    "Plot",
    "Plots",
    "ResultWarning",
    "Results",
    "__version__",
    "explain",
    "export",
    "import_",
    "plan",
    "run",
]
