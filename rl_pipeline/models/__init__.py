"""Networks: encoders, action distributions and the policy."""
