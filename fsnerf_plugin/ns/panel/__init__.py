"""Our panel in nerfstudio's viewer. Like the API, it is a front end to all the other parts."""
