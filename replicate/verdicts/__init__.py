"""From a study's runs and claims to its verdicts."""
