"""What every estimator shares: parameters, threads and progress, and the model file."""
