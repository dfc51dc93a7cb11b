"""Spider: questions about databases, compared by what their queries return."""
