"""Tables, figures, verdicts and the report, from the Parquet files of a study folder alone.

Imports within it are relative: see replicate/analysis.py.
"""
