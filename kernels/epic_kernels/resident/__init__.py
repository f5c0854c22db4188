"""Short, narrow sequences: a whole sub-block is one kernel, and one launch covers every group and scale."""
