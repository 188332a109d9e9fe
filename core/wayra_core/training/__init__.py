"""`wayra distill`: from a corpus and a teacher, or a labelled field, to a student's folder."""
