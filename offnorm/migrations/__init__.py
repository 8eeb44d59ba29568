"""All that reads what an earlier release stored. No other code knows of an earlier release."""
