"""The review page: a person's verdicts on images and on slides' regions, and what follows from them."""
