"""Students: small models from `wayra distill`, which score whole texts on the CPU.

A student has no tokenizer, engine or build, and this package needs only numpy and Numba. A student
turns each text into a few *sums*, and every result is a ratio of those.

- `runner.py` takes a request through a student. Start reading there.
- `perplexity.py` and `classify.py` make each task's results from the sums.
- `format.py` describes a student's folder, and `loading.py` opens one.
- `word_student.py` is the student of format 2, which `wayra distill` makes. `words.py` and
  `kernel.py` are its fast code, `reference.py` is the same in plain Python, and `coverage.py` finds
  the texts that it can't judge.
- `byte_student.py` reads the students of format 1, which 0.2.0 made, and `byte_graph.py` finds
  their weights in the graphs that 0.2.0 exported.
"""
