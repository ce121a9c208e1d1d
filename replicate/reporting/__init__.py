"""A study's folder: its tables, figures and report."""
