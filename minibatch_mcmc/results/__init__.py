"""What is done with draws: export, diagnosis, prediction and storage."""
