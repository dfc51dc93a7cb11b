"""The bundled job files."""
