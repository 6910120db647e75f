"""The trainer, its step, its loader and the EMA teacher."""
