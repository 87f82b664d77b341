# Deployments for `prefect deploy --all`. `stackelberg deploy` creates their work pool and its queues.
name: stackelberg

definitions:
  pool: &pool
    name: stackelberg
    job_variables:
      working_dir: "{{ $PWD }}"

deployments:
  - name: manual
    entrypoint: stackelberg_flows.optimize.optimize
    work_pool: *pool

  - name: manual-gpu
    entrypoint: stackelberg_flows.optimize.optimize
    work_pool:
      <<: *pool
      work_queue_name: gpu

  - name: nightly
    entrypoint: stackelberg_flows.optimize.optimize
    parameters: {spec: data/helpdesk.yaml, from_champion: true}
    schedules: [{cron: "0 2 * * *", timezone: UTC}]
    concurrency_limit: 1
    work_pool: *pool

  - name: daily
    entrypoint: stackelberg_flows.monitor.monitor
    parameters: {spec: data/helpdesk.yaml}
    schedules: [{cron: "0 14 * * *", timezone: UTC}]
    concurrency_limit: 1
    work_pool: *pool

# The flows come from the installed package, so there is nothing to pull.
pull: []
