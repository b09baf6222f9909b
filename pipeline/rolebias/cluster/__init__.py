"""Ray: the cluster, and the actors that host engines."""
