apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: stackelberg}
spec:
  tls: [{hosts: [stackelberg.example.com], secretName: stackelberg-tls}]
  rules:
    - host: stackelberg.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: stackelberg-server, port: {name: http}}}
