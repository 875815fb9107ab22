"""Every public call through every interface, at sizes that no other benchmark uses."""
