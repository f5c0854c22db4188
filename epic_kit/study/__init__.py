"""A lab's own data set: its study file, its trials, and the outer folds that test a model on it."""
