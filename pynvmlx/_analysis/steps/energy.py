"""The energy of each long step, and the mean of the steady ones."""

import numpy as np

from pynvmlx._analysis.steps.kinds import CUT
from pynvmlx._analysis.summary import metering
from pynvmlx._analysis.summary.metering import Floats
from pynvmlx._model.tables import Table


def of_steps(rows: Table, samples: Table) -> Floats:
    """Return joules and their error, for each row and then for one steady step."""
    steady = rows[rows["is_steady"]]
    keys = np.append(np.arange(len(rows)), np.full(len(steady), len(rows)))
    both = np.concatenate([rows, steady])
    runs = metering.runs_of(keys, both["start_ns"], both["start_ns"] + both["wall_ns"])
    covered_ns = np.append(rows["wall_ns"], steady["wall_ns"].sum())
    figures = np.array(metering.metered(samples, runs, covered_ns))
    figures[:, -1] /= max(steady["count"].sum(), 1)
    # The time between windows has been taken out of a step that they cut.
    figures[:, :-1][:, rows["kind"] == CUT] = np.nan
    return figures
