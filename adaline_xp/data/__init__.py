"""Where rows lie, and how a sum over them is split. Never what to compute."""
