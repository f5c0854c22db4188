"""All that is particular to EPiC 2023."""
