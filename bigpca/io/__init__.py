"""Reading any input as a samples × features matrix, and writing files safely."""
