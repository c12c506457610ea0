"""The experiments of Hershey et al. (2004): their material, conditions and results."""
