from wayra_server.backend import Info


class TritonPythonModel(Info):
    pass
