"""The front end, and one file for each verb. Heavy imports wait until they are needed."""
