"""A module or folder for each export format. `pynvmlx._api.exporting.WRITERS` lists them."""
