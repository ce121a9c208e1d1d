"""What Gelderloos, Mahmoudi Kamelabad and Alishahi (2020) report."""

CONDITIONS = ("random", "plasticity", "novelty", "curiosity")
SEEDS = {1, 12, 23, 34, 45, 56, 67, 78, 89, 90, 100, 123, 234, 345, 456, 567, 678, 789, 890, 901}
VALIDATION_SCENES = 1000
FEWEST_TRAINING_SCENES = 22_000  # for an epoch about as long as the paper's, which has 22,670
LEARNING_RATE = 0.001

# Table 1: mean and standard deviation.
TABLE_1 = {
    "comprehension": {
        "random": (0.5458, 0.0746),
        "plasticity": (0.5119, 0.1035),
        "novelty": (0.2874, 0.0026),
        "curiosity": (0.6626, 0.0190),
    },
    "production": {
        "random": (0.2093, 0.0139),
        "plasticity": (0.1801, 0.0223),
        "novelty": (0.1214, 0.0082),
        "curiosity": (0.2132, 0.0046),
    },
}
BASELINES = {"comprehension": 0.2863, "production": 0.0893}

# The points of Figure 4 that the text gives, by epoch, as shares of the validation scenes.
OVERLAPS = {
    "overlap_curiosity_plasticity": {0: 0.33635, 1: 0.5717, 40: 0.74785},
    "overlap_curiosity_novelty": {0: 0.95355, 1: 0.2679, 3: 0.2202, 40: 0.37045},
}
