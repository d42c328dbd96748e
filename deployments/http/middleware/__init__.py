"""What every request passes: `observe`, then `access`, then `admission`."""
