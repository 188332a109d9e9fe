# Headless: the name resolves to every ready pod, and the client spreads its requests over them.
# Behind one virtual address, a large call is spread too, but a client's small calls would all go to
# one pod at a time.
apiVersion: v1
kind: Service
metadata:
  name: wayra
  labels: { app: wayra }
spec:
  clusterIP: None
  selector: { app: wayra }
  ports:
    - { name: grpc, port: 8001, appProtocol: grpc }
    - { name: http, port: 8000, appProtocol: http }
    - { name: metrics, port: 8002 }
