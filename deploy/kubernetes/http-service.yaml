# One address for HTTP callers and for an Ingress. Most HTTP clients would use only the first of the
# addresses that the headless service gives.
apiVersion: v1
kind: Service
metadata:
  name: wayra-http
  labels: { app: wayra }
spec:
  selector: { app: wayra }
  ports:
    - { name: http, port: 8000, targetPort: http, appProtocol: http }
