"""The fleet's record: its slots and cards, and their figures with the conditions and dates."""
