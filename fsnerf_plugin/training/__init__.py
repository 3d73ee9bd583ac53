"""Our side of nerfstudio's engine."""
