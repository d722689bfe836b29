"""The decoders of input streams. They run before synchronization, for both logs and live topics.

To add an image encoding, edit `images`; to add a cloud encoding, edit `clouds`. If it arrives in a new message type,
also list that type in `ugvseg.sensors.messages`.
"""
