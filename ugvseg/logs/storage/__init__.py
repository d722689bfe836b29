"""Bag storage: MCAP, SQLite and ROS 1 files. Each format lists its blocks, and `Bag` merges them into one stream.

mcap parses the MCAP footer, summary, schemas and channels. rosbags parses ROS 1 record headers and converts ROS 1
messages. sqlite3 reads the databases. Record framing, decompression and recovery are implemented here, because the
libraries' complete readers (rosbags 0.11.11, mcap 1.7.0) failed these measurements:

- Real bags. rosbags' AnyReader raises on, or returns no message from, 4 of the 8 recordings in the test data.
- Truncated files. From MCAP and SQLite files cut to 81% of their size, the indexed readers return no message, and
  this package returns 62 to 70 of 81. mcap's StreamReader drops the incomplete chunk, which can be the whole file.
- SQLite. rosbags opens a database as immutable, which ignores the write-ahead log that remains after a crash.
- Size limits. mcap decompressed a 6 kB chunk that declared 1,000 bytes to 210 MB.
- Random access. DiAL seeks by scan index, which needs each block's message counts. The readers seek only by time.
- Cost. rosbags loads the index of every message: 341 ms and 33 MB to open a ROS 1 bag of 200,000 messages, against
  1 ms and 0.1 MB. StreamReader copies each message twice: 61 ms for 100 messages of 2 MB, against 46 ms.
"""
