"""The study files that ship."""
