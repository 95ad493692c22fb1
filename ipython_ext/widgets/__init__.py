"""The tensor inspector and the model explorer. The views draw them; these classes only answer clicks."""
