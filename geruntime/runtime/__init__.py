"""Sessions, models and plans, and saving and loading."""
