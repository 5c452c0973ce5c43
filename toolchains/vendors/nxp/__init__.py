"""NXP's i.MX boards."""
