"""Whether a stored run still counts, and the recording of what that is decided by."""
