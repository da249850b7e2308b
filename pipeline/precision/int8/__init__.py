"""int8 and fp8: calibration, and the Q/DQ nodes around each layer."""
