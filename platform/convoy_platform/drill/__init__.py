"""`convoy drill`: a toy run on a cluster of its own, through seeded faults, against the same run left in peace."""
