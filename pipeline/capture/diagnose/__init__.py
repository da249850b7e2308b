"""Words a refusal or a mismatch, at the model's own line."""
