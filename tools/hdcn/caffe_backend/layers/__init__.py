"""Caffe Python layers. They run in Caffe's interpreter, so they must be valid Python 3.6."""
