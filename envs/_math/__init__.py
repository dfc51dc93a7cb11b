"""MATH-500: competition problems, compared by their final answers."""
