"""From a trained scene to its subject and a mesh."""
