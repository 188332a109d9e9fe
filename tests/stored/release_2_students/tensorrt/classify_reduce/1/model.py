from wayra_server.backend import Reduce


class TritonPythonModel(Reduce):
    pass
