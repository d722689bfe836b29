"""A labelling project's directory. Only this package builds paths inside it, takes its lock and writes its files.

    project.yaml, .lock, rounds/, map.html   directory.py
    scores/                                  score_store.py
    export/, returned/                       annotation_store.py
    classes.yaml                             class_store.py
    logs.yaml                                log_locations.py
    models/                                  model_store.py

`schemas` defines the stored formats, `records` the run-time classes, and `serialization` converts between them.
Every file or directory is published by one rename, so readers need no lock. Writers must hold `lock_project`.
"""
