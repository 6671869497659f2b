"""Lane IR passes that write mathematical functions and narrow floats in terms of simpler operations."""
