from wayra_server.backend import Sliced


class TritonPythonModel(Sliced):
    pass
