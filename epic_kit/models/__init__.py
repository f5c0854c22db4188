"""What predicts: label-only anchors, cohorts, learners and their blend."""
