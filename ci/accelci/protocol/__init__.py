"""accelci's end of the stream to an agent."""
