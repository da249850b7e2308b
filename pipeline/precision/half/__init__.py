"""fp16 and bf16: which nodes go to 16 bits, and the casts around them."""
