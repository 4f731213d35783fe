"""The mathematics: pure functions of `(xp, arrays)`.

Nothing here names an array library, mutates an array or branches on an array's values.
"""
