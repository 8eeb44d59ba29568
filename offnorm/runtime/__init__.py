"""All that surrounds scoring: finding and reading images, a model's card, p-values, regions and tables.

This layer and `base` import no TensorFlow, Beam or TFDV, and reach each other by relative imports, so that the two
can be installed alone under another name.
"""
