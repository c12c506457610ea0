"""Closed forms that are read off a stream's program, for one that observes standard families.

Nothing here parses code. The program is run on probes, and what that suggests is tested against its own log density.
"""

from pyroav.parts.derived.derivation import derive
from pyroav.parts.derived.forms import DerivedForms

__all__ = ["DerivedForms", "derive"]
