"""Replicas on Ray, behind the interface of one Engine. Import this late: Ray is an extra."""
