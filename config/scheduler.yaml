# Parameters of scheduler_node; docs/reference.md lists them all.
/**:
  ros__parameters:
    # A curve file from `ugvseg profile`. Empty selects the bundled curve, scaled to this machine.
    curve: ""
    # A second curve file, from `ugvseg profile --surround`, used while ldls_node's `surround` is true.
    surround_curve: ""
    # The default is the task's target, or 80 ms without a task.
    # target_latency_ms: 80.0
    # One of `tasks` below, or empty to weight all classes equally.
    task: ""
    # The accuracy floor, in the curve's unit. -1 selects about 70% of the maximum mIoU, and 0 disables the floor.
    min_accuracy: -1.0
    # Settings to hold constant, such as "image_ratio=0.5 num_knn=10".
    pin: ""

    tasks:
      follow_person:
        target_latency_ms: 70.0
        classes: [person, cyclist]
      drive_fast:
        target_latency_ms: 35.0
        classes: [road, vehicle, person, cyclist]
