# Costmaps that use ldls_node's outputs. Replace these two sections of your Nav2 parameter file, then edit the
# lines marked YOURS. See docs/nav2.md.

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link # YOURS
      robot_radius: 0.4 # YOURS
      update_frequency: 10.0
      publish_frequency: 2.0
      rolling_window: true
      width: 16
      height: 16
      resolution: 0.1
      # Add semantic_layer, before inflation_layer, once semantic_segmentation_layer is installed.
      plugins: [voxel_layer, inflation_layer]

      # A ray that passes above a kerb or a ditch's edge clears it in the 2D obstacle layer, but not in this layer.
      voxel_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        # The 16 voxels, and so the LiDAR, must lie between these heights in odom: -0.6 m to 2.6 m.
        origin_z: -0.6
        z_resolution: 0.2
        z_voxels: 16
        min_obstacle_height: -100.0
        max_obstacle_height: 2.6
        observation_sources: obstacles scan
        obstacles:
          topic: /ldls_node/obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          # The node has filtered by height above the ground. Nav2 filters by z in odom, which is wrong on a slope.
          min_obstacle_height: -100.0
          max_obstacle_height: 100.0
          obstacle_max_range: 8.0
          # In seconds. If no message arrives for longer, the costmap becomes stale and the controller waits.
          expected_update_rate: 0.5
        scan:
          topic: /points # YOURS: the LiDAR's own topic
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -100.0
          max_obstacle_height: 100.0
          raytrace_max_range: 10.0
          expected_update_rate: 0.5

      # Costs by class, for preferring one surface to another. Every class of the model must be listed.
      semantic_layer:
        plugin: semantic_segmentation_layer::SemanticSegmentationLayer
        use_approximate_time_sync: false
        observation_sources: lidar
        lidar:
          segmentation_topic: /ldls_node/semantic/mask
          confidence_topic: /ldls_node/semantic/confidence
          pointcloud_topic: /ldls_node/semantic/points
          labels_topic: /ldls_node/semantic/label_info
          max_obstacle_distance: 8.0
          min_obstacle_distance: 0.3
          tile_map_decay_time: 2.0
          use_cost_selection: true
          class_types: [preferred, tolerated, avoided, overhanging]
          preferred: {classes: [road, trail], base_cost: 0, max_cost: 0}
          tolerated: {classes: [sidewalk, terrain], base_cost: 60, max_cost: 120, mark_confidence: 128, samples_to_max_cost: 3}
          avoided: {classes: [person, cyclist, vehicle, water], base_cost: 200, max_cost: 254, mark_confidence: 128, samples_to_max_cost: 2, dominant_priority: true}
          # This layer ignores height, so a branch or a sign above the path would block it. The voxel layer marks them.
          overhanging: {classes: [vegetation, building, fence, pole, sign, object], base_cost: 0, max_cost: 0}

      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.9
        cost_scaling_factor: 3.0

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link # YOURS
      robot_radius: 0.4 # YOURS
      update_frequency: 2.0
      publish_frequency: 1.0
      # With a map, put your static_layer first and remove the rolling window.
      rolling_window: true
      width: 60
      height: 60
      resolution: 0.2
      plugins: [obstacle_layer, inflation_layer]

      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -10000.0
        max_obstacle_height: 10000.0
        observation_sources: obstacles scan
        obstacles:
          topic: /ldls_node/obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: -10000.0
          max_obstacle_height: 10000.0
          obstacle_max_range: 15.0
          expected_update_rate: 0.5
        scan:
          topic: /points # YOURS: the LiDAR's own topic
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -10000.0
          max_obstacle_height: 10000.0
          raytrace_max_range: 18.0
          expected_update_rate: 0.5

      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.9
        cost_scaling_factor: 3.0
