"""Running a job: moving rows from the inputs, through a transformation, into the outputs."""
