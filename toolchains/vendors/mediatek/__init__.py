"""MediaTek's Genio boards."""
