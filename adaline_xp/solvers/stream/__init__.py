"""`partial_fit` under `eta="auto"`: the objective of `fit`, with old rows summarised."""
