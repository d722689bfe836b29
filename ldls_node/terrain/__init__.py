"""From a labelled scan to the points that a planner must avoid."""
