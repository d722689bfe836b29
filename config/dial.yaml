# Parameters of dial_node; docs/reference.md lists them all. Every start of the node adds one round to the project.
/**:
  ros__parameters:
    # Required, here or as launch arguments. `hours` may replace `discs`.
    # logs: [/data/monday_bag, /data/tuesday_bag]
    # project: /data/labelling
    # discs: 4

    radius_m: 50.0
    # disc or square.
    shape: disc
    # max in early rounds and min in later ones. The baselines are sum, mean, frames and random.
    pool: max
    passes: 10
    voxel_m: 1.0
    gap_percent: 0.1
    time_limit_s: 50.0

    # The name of the map that is common to the logs. By default each log has a separate map.
    # maps: [quarry]
    # Regions that no disc may overlap, as "X,Y,RADIUS", and earlier discs to withdraw.
    # veto: ["120,-40,15", r1d2]
    # The default is the project's current model.
    # model: /data/models/quarry
    # Scores with the LiDAR network only.
    # image_topics: [none]
    # cluster: tcp://scheduler:8786
