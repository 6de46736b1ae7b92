"""What algorithms learn from: rollouts, batches and demonstrations."""
