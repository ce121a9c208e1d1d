"""The active NMF word learner of Versteegh, ten Bosch and Boves (2010)."""
