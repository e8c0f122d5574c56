"""How long work tells its caller how far it has come."""

from collections.abc import Callable

# Called with a label, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]
