"""The engine that computes views, and the parts that several views share."""
