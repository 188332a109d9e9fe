from wayra_server.backend import Forward


class TritonPythonModel(Forward):
    pass
