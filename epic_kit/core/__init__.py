"""What every layer shares: series, clips, metrics, settings, and safe files."""
