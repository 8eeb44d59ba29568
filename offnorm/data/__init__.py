"""From the user's folders, manifests and records to disjoint splits."""
