<?xml version="1.0" encoding="UTF-8"?>
<!--
  A Fast DDS profile that delivers clouds and images of several megabytes. It is for drivers, `ros2 bag play`
  and Nav2; ugvseg's own nodes configure their transport automatically.

    profile=$(ros2 pkg prefix ugvseg)/share/ugvseg/config/fastdds.xml
    export FASTDDS_DEFAULT_PROFILES_FILE=$profile    # Fast DDS 3: Kilted and later
    export FASTRTPS_DEFAULT_PROFILES_FILE=$profile   # Fast DDS 2: Humble and Jazzy

  On Humble this profile's UDP transport is not confined by ROS_LOCALHOST_ONLY. To confine it, add
  <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList> after maxInitialPeersRange.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <!-- For one machine. The default segment of 512 kB is overwritten before a cloud has been read from it. -->
    <transport_descriptor>
      <transport_id>shm</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
    </transport_descriptor>
    <!-- For discovery and other machines, such as a laptop with RViz. Linux caps the buffer at net.core.rmem_max. -->
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>33554432</receiveBufferSize>
      <maxInitialPeersRange>32</maxInitialPeersRange>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="ugvseg" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>shm</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
