apiVersion: 1
providers:
  - {name: stackelberg, type: file, options: {path: /dashboards}}
