from wayra_server.backend import Tokenize


class TritonPythonModel(Tokenize):
    pass
