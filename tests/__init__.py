"""A package, so that it comes before the `tests` package that one of nerfstudio's dependencies installs."""
