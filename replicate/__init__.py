"""The service: plans studies, runs them on Ray Tune and stores the results."""
