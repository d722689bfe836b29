"""Step 5 of DiAL: fine-tuning on the imported labels, and promoting the networks that improve."""
