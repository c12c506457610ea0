"""How late the sound is, and how that drifts, found from the recording alone."""

from pyroav.tasks.synchrony.measuring import can_measure, in_sync, lag_model, measure_offset
from pyroav.tasks.synchrony.result import Synchrony

__all__ = ["Synchrony", "can_measure", "in_sync", "lag_model", "measure_offset"]
