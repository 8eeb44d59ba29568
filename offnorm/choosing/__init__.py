"""What the pipeline decides for each data set from its good images alone, with the help of painted defects."""
