"""The stages and what they share. Private: programs use the names that `pth2trt` exports."""
