"""The rewrite of functional ATen graphs: for inference, for forward and backward together, and their subgraphs.

`rewrite` has the order of the work. To take a new operation, add a matcher to `layers` or `norms`. To fuse a new
step, add one to `epilogue` or `activations`. Either may need its operator kept whole, in `decompositions`.
Work that fuses only when it is written another way is first respelt: see `rewrite._respell`.
"""
