# Parameters of ldls_node, at their defaults. Copy those that you change into a new file, and pass it with
#   ros2 launch ugvseg robot.launch.py params_file:=my_robot.yaml
# The key /** matches the node in any namespace. docs/reference.md lists every parameter.
/**:
  ros__parameters:
    # The five settings trade latency for accuracy. They are dynamic, and scheduler_node overwrites them if it is
    # running. These are the maximum settings.
    image_ratio: 1.0 # 0.08 to 1
    lidar_ratio: 1.0 # 0.2 to 1
    num_knn: 24 # 1 to 24
    num_knn_post: 8 # 1 to 8
    max_iterations: 100 # 10 to 100

    surround: false # Dynamic. true also labels outside the cameras' view, and needs no camera.

    model: "" # A model directory; empty selects the starter model.
    device: auto # auto, cpu or cuda
    autostart: true # If false, a lifecycle manager must configure and activate the node.

    # Each camera's parameters are under its name. The camera named `camera` subscribes to `image` and `camera_info`.
    cameras: [camera]
    # cameras: "" # No camera, for use with surround or inflow_field.
    # cameras: [front, rear]
    # front:
    #   image: /front/image_raw # Image or CompressedImage. CameraInfo is in the same namespace.
    #   body_mask: /path/to/front_mask.png # White where the robot's body is in view.
    # rear:
    #   image: /rear/image_raw/compressed
    #   time_offset_ms: -12.0 # Added to the image stamps.
    max_gap_ms: 100.0 # An image whose stamp differs this much from the scan's is not used.
    max_wait_ms: 200.0 # After this timeout, a scan is processed without its images.
    points_reliability: auto # auto matches the driver's QoS; reliable and best_effort override it.

    # To denoise external labels by diffusion, with or without cameras:
    # inflow_field: label
    # inflow_classes: /path/to/classes.json

    # The robot's traversability limits. See docs/nav2.md.
    min_obstacle_height_m: 0.08
    max_step_height_m: 0.12
    max_slope_deg: 15.0
    robot_height_m: 2.0
    # drivable_classes: [sidewalk, terrain] # Overrides the model card's list.
