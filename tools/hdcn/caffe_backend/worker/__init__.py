"""The files that run inside Caffe's own Python, which is 3.6 and has none of our packages."""
