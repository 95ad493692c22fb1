"""The IPython extension: magics that parse, call the library and display."""
