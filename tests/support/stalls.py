"""A loaded machine may keep any thread from running at any moment.

The product itself takes a thread that is silent for a second to be stuck, so the tests allow for
every shorter stall. What a test needs to be still going on, such as a kernel, lasts this long.
"""

LONG_S = 1.5
LONG_US = round(LONG_S * 10**6)
LONG_NS = 1000 * LONG_US
