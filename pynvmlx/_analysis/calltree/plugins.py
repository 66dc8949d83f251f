"""The frameworks that plug into the call tree."""

from pynvmlx._analysis.calltree.dynamo import Dynamo
from pynvmlx._analysis.calltree.plugin import Plugin
from pynvmlx._analysis.calltree.xla import Xla
from pynvmlx._model.tables import Tables

#: If several plugins give a launch an origin, the later origin goes below the earlier one.
PLUGINS: tuple[type[Plugin], ...] = (Dynamo, Xla)


def plugins_for(metadata: Tables) -> list[type[Plugin]]:
    return [plugin for plugin in PLUGINS if plugin.applies_to(metadata)]
