"""The curious word learner of Gelderloos, Mahmoudi Kamelabad and Alishahi (2020)."""
