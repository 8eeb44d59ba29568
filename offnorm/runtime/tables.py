"""The tables that scoring many images writes."""

PREDICTIONS, REGIONS = "predictions.csv", "regions.csv"
