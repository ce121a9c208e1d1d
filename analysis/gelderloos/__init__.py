"""The parts of the gelderloos2020 script."""
