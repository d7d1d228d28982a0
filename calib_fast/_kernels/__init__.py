"""All compiled code. It takes validated arrays and knows nothing of the layers above."""
