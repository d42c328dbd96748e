"""All that is particular to one kind of model. `base` has the parts, `registry` the list."""
