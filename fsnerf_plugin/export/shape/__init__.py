"""The shape of a trained scene: its surfaces as the photos saw them, its subject, and a mesh of either."""
